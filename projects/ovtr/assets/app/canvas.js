// Renders detections, shapes and the unfinished shape over the frame, in the frame's pixels.

import { createSvgElement, formatColor, getElement } from "./dom.js";

const FONT_SIZE = 13; // screen pixels
const HANDLE_RADIUS = 5; // screen pixels

export const canvas = getElement("canvas");

export const getFrameSize = () => [canvas.viewBox.baseVal.width, canvas.viewBox.baseVal.height];

/** Return the size of a screen pixel in frame pixels. */
export const getPixelSize = () => 1 / (canvas.getScreenCTM()?.a || 1);

export const listCorners = ([[x1, y1], [x2, y2]]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

export function setFrameSize([width, height]) {
  canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
  getElement("frame-image").setAttribute("width", width);
  getElement("frame-image").setAttribute("height", height);
}

export function renderDetections(detections) {
  const groups = detections.map(({ name, score, box, color }) => {
    const corners = listCorners([box.slice(0, 2), box.slice(2)]);
    const label = createLabel(`${name} ${score.toFixed(2)}`, corners[0]);
    return createSvgElement("g", { color: formatColor(color) }, createPath("polygon", corners), label);
  });
  getElement("detections").replaceChildren(...groups);
}

export function renderShapes(shapes) {
  const groups = shapes.map(({ field_name, name, points, arrow, color }) => {
    const outline = createPath("polygon", field_name === "boxes" ? listCorners(points) : points);
    const top = points.reduce((a, b) => (b[1] < a[1] ? b : a));
    const children = [outline, createPath("polyline", arrow), ...points.map(createHandle), createLabel(name, top)];
    return createSvgElement("g", { color: formatColor(color) }, ...children);
  });
  getElement("shapes").replaceChildren(...groups);
}

export function renderDraft(outline, handles) {
  getElement("draft").replaceChildren(createPath("polyline", outline), ...handles.map(createHandle));
}

const createPath = (tag, points) => createSvgElement(tag, { points: points.join(" ") });

const createHandle = ([cx, cy]) => createSvgElement("circle", { cx, cy, r: HANDLE_RADIUS * getPixelSize() });

/** The label is above `point`, shifted to stay inside the frame. */
function createLabel(text, [x, y]) {
  const size = FONT_SIZE * getPixelSize();
  const left = Math.max(0, Math.min(x + size / 3, getFrameSize()[0] - 0.6 * size * text.length));
  return createSvgElement("text", { x: left, y: Math.max(size, y - size / 2), "font-size": size }, text);
}
