// Element helpers. Text is always inserted as text nodes, never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export const formatColor = (rgb) => `rgb(${rgb.join(" ")})`;

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The next two leave equal content alone, which keeps selections and silences screen readers.
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

export function setItems(id, tag, texts) {
  const parent = getElement(id);
  const currentTexts = [...parent.children].map((child) => child.textContent);
  if (JSON.stringify(currentTexts) === JSON.stringify(texts)) return;
  parent.replaceChildren(...texts.map((text) => createElement(tag, {}, text)));
}
