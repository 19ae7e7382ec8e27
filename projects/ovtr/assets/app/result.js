// Renders a result's video, downloads, tables and tracks, and sends edits of the tracks.

import { createElement, formatColor, getElement, setText } from "./dom.js";

const FILE_LABELS = {
  report: "Report", video: "Video", tracks: "Tracks", metadata: "Track metadata",
  counts: "Counts", events: "Events", movements: "Movements", plot: "Plot",
};

export class ResultView {
  #resultId = null;
  #fileCount = 0;
  #rows = new Map(); // by track id
  #sendAction;

  /** `sendAction(action, body, onSuccess)` posts to the selected video. */
  constructor(sendAction) {
    this.#sendAction = sendAction;
    getElement("tracks").addEventListener("change", () => this.#renderButtons());
    getElement("undo-result").addEventListener("click", () => sendAction("undo"));
    getElement("merge").addEventListener("click", () => {
      const [target_id, ...sourceIds] = this.#getSelectedIds();
      sendAction("edit", { merges: sourceIds.map((source_id) => ({ target_id, source_id })) });
    });
    getElement("delete").addEventListener("click", () => {
      sendAction("edit", { deletions: this.#getSelectedIds().map((track_id) => ({ track_id })) });
    });
  }

  render(result, videoUrl) {
    getElement("no-result").hidden = Boolean(result);
    getElement("result").hidden = !result;
    getElement("outdated").hidden = !result?.changed_labels.length;
    setText("summary", result?.summary ?? "");
    if (!result) return;
    setText("outdated-text", `The result is out of date: ${result.changed_labels.join(", ")} changed since its run.`);
    getElement("undo-result").disabled = !result.can_undo;
    const isNew = result.id !== this.#resultId;
    const fileCount = Object.keys(result.files).length;
    if (isNew || fileCount !== this.#fileCount) renderFiles(result.files, `${videoUrl}/results/${result.id}`);
    [this.#resultId, this.#fileCount] = [result.id, fileCount];
    if (isNew) getElement("tables").replaceChildren(...result.tables.map(createTable));
    if (isNew) this.#renderTracks(result.tracks);
    for (const { id, has_thumbnail } of result.tracks) {
      const image = this.#rows.get(id).querySelector("img");
      if (has_thumbnail && !image.src) image.src = `${videoUrl}/thumbnails/${id}?${result.id}`;
    }
  }

  /** Rebuild the list, keeping the focus, the typed text and, if the ids are the same, the selection. */
  #renderTracks(tracks) {
    const focused = document.activeElement;
    const isTyping = focused.type === "text" && focused.value !== focused.defaultValue;
    const hadFocus = getElement("tracks").contains(focused);
    const hasSameIds = String([...this.#rows.keys()]) === String(tracks.map(({ id }) => id));
    const selectedIds = hasSameIds ? this.#getSelectedIds() : [];
    if (hadFocus) focused.onblur = null; // removing an edited input would submit it
    this.#rows = new Map(tracks.map((track) => [track.id, this.#createRow(track)]));
    getElement("tracks").replaceChildren(...this.#rows.values());
    for (const id of selectedIds) getElement(`select-${id}`).checked = true;
    const successor = hadFocus && getElement(focused.id);
    if (successor && isTyping) successor.value = focused.value;
    if (successor) successor.focus();
    this.#renderButtons();
  }

  #createRow({ id, name, color, first_frame, last_frame, first_time, last_time }) {
    const checkbox = createElement("input", { id: `select-${id}`, type: "checkbox", ariaLabel: `Select track ${id}` });
    const image = createElement("img", { alt: "", loading: "lazy" });
    image.style.color = formatColor(color);
    const input = createElement("input", { id: `name-${id}`, defaultValue: name, ariaLabel: `Name of track ${id}` });
    input.onblur = () => this.#renameTrack(id, input);
    input.addEventListener("keydown", ({ key }) => key === "Enter" && this.#renameTrack(id, input));
    const range = first_time === null ? `frames ${first_frame} to ${last_frame}` : `${first_time.toFixed(1)} to ${last_time.toFixed(1)} s`;
    const seek = createElement("button", { id: `seek-${id}`, title: "Show its start in the video" }, `id ${id}, ${range}`);
    seek.disabled = first_time === null;
    seek.onclick = () => (getElement("player").currentTime = first_time + 0.001);
    return createElement("li", {}, checkbox, image, input, seek);
  }

  async #renameTrack(track_id, input) {
    const [previousName, name] = [input.defaultValue, input.value.trim()];
    input.value = input.defaultValue = name;
    if (name === previousName) return;
    let isAccepted = false;
    await this.#sendAction("edit", { renames: [{ track_id, name }] }, () => (isAccepted = true));
    if (!isAccepted) input.value = input.defaultValue = previousName;
  }

  #getSelectedIds() {
    return [...this.#rows].filter(([, row]) => row.querySelector(":checked")).map(([id]) => id);
  }

  #renderButtons() {
    const selectedCount = this.#getSelectedIds().length;
    getElement("merge").disabled = selectedCount < 2;
    getElement("delete").disabled = selectedCount < 1;
  }
}

function renderFiles(files, resultUrl) {
  const links = Object.entries(FILE_LABELS)
    .filter(([key]) => key in files)
    .map(([key, label]) => createElement("a", { href: `${resultUrl}/${key}`, download: files[key], title: files[key] }, label));
  const reportLink = createElement("a", { href: `${resultUrl}/report`, target: "_blank" }, "Open the report");
  getElement("downloads").replaceChildren(reportLink, ...links);
  const [player, plot] = [getElement("player"), getElement("plot")];
  if (files.video) player.src = `${resultUrl}/video`;
  else player.removeAttribute("src");
  player.load();
  plot.hidden = !files.plot;
  if (files.plot && plot.getAttribute("src") !== `${resultUrl}/plot`) plot.src = `${resultUrl}/plot`;
}

function createTable({ title, header, rows }) {
  const formatCell = (value) => (typeof value === "number" ? String(Number(value.toFixed(2))) : (value ?? ""));
  const createRow = (tag, texts) => createElement("tr", {}, ...texts.map((text) => createElement(tag, {}, text)));
  return createElement(
    "table",
    {},
    createElement("caption", {}, title),
    createElement("thead", {}, createRow("th", header.map((name) => name.replaceAll("_", " ")))),
    createElement("tbody", {}, ...rows.map((row) => createRow("td", row.map(formatCell)))),
  );
}
