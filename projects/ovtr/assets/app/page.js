// Connects the controls to the server, and renders the state that each request returns.

import { sendRequest, workspaceUrl } from "./api.js";
import { canvas, renderDetections, setFrameSize } from "./canvas.js";
import { getElement, setItems, setText } from "./dom.js";
import { Drawing } from "./drawing.js";
import { form, readSettings, renderLimits, watchSettings, writeSettings } from "./form.js";
import { Preview } from "./preview.js";
import { ResultView } from "./result.js";

const POLL_INTERVAL = 250; // milliseconds

let state = { project: null };
let actionError = null; // shown until the next action
let requestQueue = Promise.resolve();
let pendingCount = 0;
let pollTimer;
let runResultId; // during a run, the id of the result that it replaces; otherwise undefined

const preview = new Preview(fetchState);
const drawing = new Drawing(saveSettings, showError);
const resultView = new ResultView(sendAction);

const getVideoPath = () => `videos/${state.selected_index}`;

/** Requests are sent in order, so that Stop cannot overtake Run, nor old settings new ones. */
function enqueueRequest(path, body, onSuccess) {
  pendingCount++;
  requestQueue = requestQueue.then(async () => {
    try {
      state = await sendRequest(path, body);
      onSuccess?.();
    } catch (error) {
      actionError = error.message;
    }
    if (--pendingCount === 0) render();
  });
  return requestQueue;
}

function fetchState() {
  enqueueRequest("state");
}

function sendAction(action, body = {}, onSuccess) {
  actionError = null;
  if (state.project) return enqueueRequest(`${getVideoPath()}/${action}`, body, onSuccess);
}

function saveSettings() {
  if (state.project) preview.showFrame(getVideoPath(), readSettings());
  sendAction("settings", readSettings());
}

function showError(message) {
  actionError = message;
  renderMessages();
}

/** Show the selected video. Each has its own settings and result. */
function loadProject() {
  if (!state.project) return;
  runResultId = state.project.progress && !state.project.result ? null : undefined;
  setFrameSize(state.project.size);
  renderLimits(state.project.frame_count, state.project.default_threshold);
  writeSettings(state.project.settings);
  drawing.clearHistory();
  showView(state.project.result ? "result" : "frame");
}

/** Input is blocked until `request` settles, since it would be applied to the wrong video. */
async function switchVideo(request) {
  const focused = document.activeElement;
  document.body.inert = true;
  await request;
  document.body.inert = false;
  focused.focus();
}

function uploadVideo(file) {
  actionError = null;
  renderProgress({ stage: `Opening ${file.name}` });
  const settings = { ...readSettings(), lines: "", zones: "", boxes: "", frame_index: 0 };
  const handleUpload = () => {
    state.project.settings = settings;
    loadProject();
  };
  switchVideo(enqueueRequest(`videos?name=${encodeURIComponent(file.name)}`, file, handleUpload));
}

function startRun() {
  if (!state.project) return showError("there is no video; press Open a video");
  if (drawing.isUnfinished) return showError("a shape is unfinished; finish it on the frame, or discard it with Undo or Escape");
  if (!form.reportValidity()) return;
  const resultId = state.project.result?.id ?? null;
  getElement("stop").disabled = false;
  sendAction("run", readSettings(), () => (runResultId = resultId));
}

function showView(view) {
  getElement("views").querySelector(`[value=${view}]`).checked = true;
  getElement("frame-view").hidden = view !== "frame";
  getElement("result-view").hidden = view !== "result";
  if (view !== "result") getElement("player").pause();
}

function render() {
  const { project } = state;
  renderMessages();
  renderProgress(project?.progress);
  if (!project) return;
  setItems("videos", "option", state.video_names);
  Object.assign(getElement("videos"), { hidden: false, selectedIndex: state.selected_index });
  const isPastEnd = readSettings().frame_index >= project.frame_count;
  renderLimits(project.frame_count, project.default_threshold);
  if (isPastEnd) saveSettings();
  drawing.setShapes(project.shapes);
  setText("commands", project.commands);
  resultView.render(project.result, `${workspaceUrl}/${getVideoPath()}`);
  if (runResultId !== undefined && project.result && project.result.id !== runResultId) {
    runResultId = undefined;
    showView("result");
  }
  clearTimeout(pollTimer);
  if (project.progress) pollTimer = setTimeout(fetchState, POLL_INTERVAL);
}

function renderProgress(progress) {
  getElement("progress").hidden = !progress;
  getElement("stop").disabled = !progress;
  if (!progress) return;
  const { stage, done, total, is_stopping } = progress;
  const bar = getElement("progress").querySelector("progress");
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
  const frames = total ? `: ${done} of ${total} frames` : done ? `: ${done} frames` : "…";
  setText("stage", is_stopping ? "Stopping…" : stage + frames);
}

function renderMessages() {
  const { errors = [], warnings = [], result } = state.project ?? {};
  const listUnique = (...lists) => [...new Set(lists.flat().filter(Boolean))];
  setItems("errors", "li", listUnique(actionError, errors, preview.errors));
  const resultWarnings = result?.changed_labels.includes("Words") && getElement("result-view").hidden ? [] : result?.warnings;
  setItems("warnings", "li", listUnique(preview.warnings, warnings, resultWarnings));
}

const listen = (id, type, listener) => getElement(id).addEventListener(type, listener);

watchSettings(saveSettings);
listen("run", "click", startRun);
listen("stop", "click", () => sendAction("stop"));
listen("open", "click", () => getElement("upload").click());
listen("upload", "change", ({ target }) => {
  if (target.files.length) uploadVideo(target.files[0]);
  target.value = "";
});
listen("videos", "change", ({ target }) => {
  switchVideo(enqueueRequest(`videos/${target.selectedIndex}/select`, {}, loadProject));
});
listen("views", "change", ({ target }) => {
  showView(target.value);
  renderMessages();
});
listen("restore", "click", () => drawing.writeFields(state.project.result.settings));
document.addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  const isTextField = event.target.matches("textarea, input:is(:not([type]), [type=number])");
  if (event.key === "Enter") startRun();
  else if (event.key === "z" && !isTextField && !getElement("frame-view").hidden) drawing.undoStep();
  else return;
  event.preventDefault();
});
// Labels and handles keep their size on the screen.
new ResizeObserver(() => {
  renderDetections(preview.detections);
  drawing.setShapes(state.project?.shapes ?? []);
}).observe(canvas);

switchVideo(enqueueRequest("state", undefined, loadProject));
