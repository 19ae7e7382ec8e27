// Turns pointer and keyboard input on the canvas into rows of the Lines, Zones and Boxes fields.

import { canvas, getFrameSize, getPixelSize, listCorners, renderDraft, renderShapes } from "./canvas.js";
import { getElement, setText } from "./dom.js";
import { readSettings, writeSettings } from "./form.js";

const SNAP_DISTANCE = 8; // screen pixels: a shorter drag is a click, and a nearer click hits a point
const KEY_STEP = 10; // screen pixels; with Shift, the step is one frame pixel
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOLS = {
  lines: { stem: "line", hint: "Drag, or click both ends. The arrow points in the direction that counts as in." },
  zones: { stem: "zone", hint: "Drag a rectangle, or click the corners and then the first one again." },
  boxes: { stem: "object", hint: "Drag around one object to track it without words." },
};

export class Drawing {
  #shapes = []; // as the server parsed them from the fields
  #points = []; // of the unfinished shape
  #cursor = null;
  #drag = null; // its start, and the shape and point index if it moves a point
  #undoStack = [];
  #onChange;
  #onError;

  constructor(onChange, onError) {
    this.#onChange = onChange;
    this.#onError = onError;
    canvas.addEventListener("pointerdown", (event) => this.#startDrag(event));
    canvas.addEventListener("pointermove", (event) => this.#moveCursor(this.#getPoint(event)));
    canvas.addEventListener("pointerup", (event) => this.#endDrag(event));
    canvas.addEventListener("pointercancel", () => (this.#drag = null));
    canvas.addEventListener("pointerleave", () => this.#moveCursor(null));
    canvas.addEventListener("keydown", (event) => this.#handleKey(event));
    getElement("tools").addEventListener("change", () => this.#cancelShape());
    getElement("undo-drawing").addEventListener("click", () => this.undoStep());
    getElement("clear-drawing").addEventListener("click", () => this.writeFields({ lines: "", zones: "", boxes: "" }));
    this.#render();
  }

  get isUnfinished() {
    return this.#points.length > 0;
  }

  get #tool() {
    return getElement("tools").querySelector(":checked").value;
  }

  setShapes(shapes) {
    const frameIndex = readSettings().frame_index;
    this.#shapes = shapes.filter((shape) => (shape.frame_index ?? frameIndex) === frameIndex);
    this.#render();
  }

  clearHistory() {
    this.#undoStack = [];
    this.#cancelShape();
  }

  /** Write `changes` to the form as one step that can be undone. */
  writeFields(changes) {
    const settings = readSettings();
    const fields = Object.fromEntries(Object.keys(changes).map((name) => [name, settings[name]]));
    this.#undoStack.push({ fields, points: this.#points, tool: this.#tool });
    this.#applyStep(changes, []);
  }

  undoStep() {
    if (this.isUnfinished) {
      this.#applyStep({}, this.#points.slice(0, -1));
    } else if (this.#undoStack.length) {
      const { fields, points, tool } = this.#undoStack.pop();
      this.#applyStep(fields, tool === this.#tool ? points : []);
    }
  }

  #applyStep(fields, points) {
    this.#points = points;
    writeSettings(fields);
    this.#render();
    this.#onChange();
  }

  #cancelShape() {
    this.#drag = null;
    this.#applyStep({}, []);
  }

  #getPoint(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
    return clipPoint([x, y]);
  }

  #moveCursor(point) {
    this.#cursor = point;
    if (this.#drag && point) this.#drag.hasMoved ||= !isNear(this.#drag.start, point);
    this.#render();
  }

  #startDrag(event) {
    if (event.button !== 0 || !getFrameSize()[0]) return;
    canvas.setPointerCapture(event.pointerId);
    const start = this.#getPoint(event);
    const isHit = (point) => isNear(point, start);
    const shape = this.isUnfinished ? null : this.#shapes.findLast(({ points }) => points.some(isHit));
    this.#drag = { start, shape, pointIndex: shape?.points.findIndex(isHit), hasMoved: false };
  }

  #endDrag(event) {
    if (!this.#drag) return;
    const { start, shape, pointIndex, hasMoved } = this.#drag;
    const end = this.#getPoint(event);
    this.#drag = null;
    if (!hasMoved || this.isUnfinished) this.#addPoint(end);
    else if (shape) this.#writeShape({ ...shape, points: shape.points.with(pointIndex, end) });
    else this.#addShape(this.#tool === "zones" ? listCorners([start, end]) : [start, end]);
  }

  #handleKey(event) {
    const size = getFrameSize();
    if (!size[0] || event.ctrlKey || event.metaKey || event.altKey) return;
    const cursor = this.#cursor ?? clipPoint(size.map((side) => side / 2));
    if (event.key in DIRECTIONS) {
      const step = event.shiftKey ? 1 : Math.ceil(KEY_STEP * getPixelSize());
      this.#moveCursor(clipPoint(cursor.map((value, axis) => value + step * DIRECTIONS[event.key][axis])));
    } else if (event.key === "Enter" && this.#points.length >= 3) this.#addShape(this.#points);
    else if (event.key === " " || event.key === "Enter") this.#addPoint(cursor);
    else if (event.key === "Escape") this.#cancelShape();
    else return;
    event.preventDefault();
  }

  #addPoint(point) {
    const points = this.#points;
    if (this.#tool !== "zones" && points.length) this.#addShape([points[0], point]);
    else if (points.length >= 3 && (isNear(point, points[0]) || isNear(point, points.at(-1)))) this.#addShape(points);
    else if (!points.length || !isNear(point, points.at(-1))) this.#applyStep({}, [...points, point]);
  }

  #addShape(points) {
    const settings = readSettings();
    const rows = Object.keys(TOOLS).flatMap((name) => settings[name].split("\n"));
    const names = new Set(rows.map((row) => row.split("=")[0].trim()));
    let suffix = 1;
    while (names.has(TOOLS[this.#tool].stem + suffix)) suffix++;
    const name = TOOLS[this.#tool].stem + suffix;
    this.#writeShape({ field_name: this.#tool, name, points, frame_index: settings.frame_index });
  }

  /** Replace the row at `row_index`, or append a row if that is undefined. */
  #writeShape({ field_name, row_index, name, points, frame_index }) {
    const [[x1, y1], [x2, y2]] = points;
    let value = points.join(",");
    if (field_name === "boxes") {
      if (x1 === x2 || y1 === y2) return this.#rejectShape("the box has no area; choose two opposite corners");
      const corners = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
      value = corners.join(",") + (frame_index ? `@${frame_index}` : "");
    } else if (field_name === "lines" && x1 === x2 && y1 === y2) {
      return this.#rejectShape("the line has no length; choose two different points");
    }
    const text = readSettings()[field_name].trimEnd();
    const rows = text ? text.split("\n") : [];
    rows[row_index ?? rows.length] = `${name}=${value}`;
    this.writeFields({ [field_name]: rows.join("\n") });
  }

  #rejectShape(message) {
    this.#cancelShape();
    this.#onError(message);
  }

  #render() {
    const drag = this.#drag?.hasMoved && this.#cursor && !this.isUnfinished ? this.#drag : null;
    const movePoint = (shape) => ({ ...shape, points: shape.points.with(drag.pointIndex, this.#cursor), arrow: [] });
    renderShapes(this.#shapes.map((shape) => (shape === drag?.shape ? movePoint(shape) : shape)));
    const isNewDrag = drag && !drag.shape;
    const points = [...(isNewDrag ? [drag.start] : this.#points), ...(this.#cursor ? [this.#cursor] : [])];
    const isRectangle = points.length === 2 && (this.#tool === "boxes" || (this.#tool === "zones" && isNewDrag));
    renderDraft(isRectangle ? [...listCorners(points), points[0]] : points, points);
    setText("hint", TOOLS[this.#tool].hint);
    getElement("undo-drawing").disabled = !this.isUnfinished && !this.#undoStack.length;
  }
}

const isNear = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) <= SNAP_DISTANCE * getPixelSize();

const clipPoint = (point) => point.map((value, axis) => Math.round(Math.min(Math.max(value, 0), getFrameSize()[axis])));
