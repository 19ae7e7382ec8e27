// Loads the selected frame and its detections. Each has at most one request in flight.

import { sendRequest, workspaceUrl } from "./api.js";
import { renderDetections } from "./canvas.js";
import { getElement, setText } from "./dom.js";

const DEBOUNCE_DELAY = 350; // milliseconds

export class Preview {
  detections = [];
  warnings = [];
  errors = [];
  #requestKey = null;
  #timer;
  #queue = Promise.resolve();
  #frameUrl = null;
  #isFrameLoading = false;
  #onLoad;

  /** `onLoad` is called after each response. */
  constructor(onLoad) {
    this.#onLoad = onLoad;
    for (const type of ["load", "error"]) {
      getElement("frame-image").addEventListener(type, () => {
        this.#isFrameLoading = false;
        if (type === "error") setText("preview-status", "This frame could not be loaded.");
        this.#loadFrame();
        onLoad();
      });
    }
  }

  showFrame(videoPath, { texts, score_thr, frame_index }) {
    const request = { texts: texts.trim(), score_thr, frame_index };
    const key = JSON.stringify([videoPath, request]);
    if (key === this.#requestKey) return;
    this.#requestKey = key;
    this.#frameUrl = `${workspaceUrl}/${videoPath}/frames/${frame_index}`;
    this.#loadFrame();
    clearTimeout(this.#timer);
    if (!request.texts) {
      this.#showOutcome("Type words to preview them. With no words and no box, Run generates names.");
      return;
    }
    this.#showOutcome("Detecting…");
    this.#timer = setTimeout(() => {
      this.#queue = this.#queue.then(() => this.#detectObjects(videoPath, request, key));
    }, DEBOUNCE_DELAY);
  }

  #loadFrame() {
    const image = getElement("frame-image");
    if (this.#isFrameLoading || image.getAttribute("href") === this.#frameUrl) return;
    this.#isFrameLoading = true;
    image.setAttribute("href", this.#frameUrl);
  }

  async #detectObjects(videoPath, request, key) {
    if (key !== this.#requestKey) return;
    const outcome = await sendRequest(`${videoPath}/preview`, request).catch((error) => ({ errors: [error.message] }));
    if (key !== this.#requestKey) return;
    const count = outcome.detections?.length;
    const status = count ? `${count} in this frame` : "Nothing in this frame. Try another frame, other Words or a lower Threshold.";
    this.#showOutcome(outcome.errors ? "The preview failed." : status, outcome);
    this.#onLoad();
  }

  #showOutcome(status, { detections = [], warnings = [], errors = [] } = {}) {
    Object.assign(this, { detections, warnings, errors });
    setText("preview-status", status);
    renderDetections(detections);
  }
}
