// The settings form. Its controls are the only copy that a preview or a run reads.

import { getElement, setText } from "./dom.js";

export const form = getElement("settings");
const fields = form.elements;
const threshold = getElement("threshold");
const frameIndex = getElement("frame-index");
let usesDefaultThreshold = true;

const readNumber = (input) => (input.value && !input.disabled && input.validity.valid ? input.valueAsNumber : null);

export function readSettings() {
  return {
    texts: fields.texts.value,
    score_thr: usesDefaultThreshold ? null : threshold.valueAsNumber,
    masks: fields.masks.checked,
    reid: fields.reid.checked,
    max_objects: readNumber(fields.max_objects),
    every: readNumber(fields.every),
    lines: fields.lines.value,
    zones: fields.zones.value,
    boxes: fields.boxes.value,
    frame_index: frameIndex.valueAsNumber,
  };
}

export function writeSettings(changes) {
  const { score_thr, frame_index, ...values } = { ...readSettings(), ...changes };
  for (const [name, value] of Object.entries(values)) {
    fields[name][fields[name].type === "checkbox" ? "checked" : "value"] = value ?? "";
  }
  usesDefaultThreshold = score_thr === null;
  if (!usesDefaultThreshold) threshold.value = score_thr;
  frameIndex.value = frame_index;
  renderDerivedValues();
}

/** Apply the video's length, and the model's threshold, which is null until the model is loaded. */
export function renderLimits(frameCount, defaultThreshold) {
  frameIndex.max = frameCount - 1;
  renderDerivedValues();
  if (!usesDefaultThreshold) return;
  if (defaultThreshold !== null) threshold.value = defaultThreshold;
  threshold.classList.toggle("unknown", defaultThreshold === null);
  setText("threshold-value", defaultThreshold?.toFixed(2) ?? "default");
}

export function watchSettings(onChange) {
  const handleInput = () => {
    renderDerivedValues();
    onChange();
  };
  threshold.addEventListener("input", () => (usesDefaultThreshold = false));
  form.addEventListener("input", handleInput);
  frameIndex.addEventListener("input", handleInput);
  form.addEventListener("submit", (event) => event.preventDefault());
  getElement("reset-threshold").addEventListener("click", () => {
    usesDefaultThreshold = true;
    handleInput();
  });
}

function renderDerivedValues() {
  fields.max_objects.disabled = !fields.reid.checked;
  setText("frame-value", `${frameIndex.value} / ${frameIndex.max}`);
  if (usesDefaultThreshold) return;
  threshold.classList.remove("unknown");
  setText("threshold-value", threshold.valueAsNumber.toFixed(2));
}
