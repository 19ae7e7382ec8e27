// Selects this tab's workspace on the server, and sends requests to it.

const RELOAD_TIMEOUT = 1000; // milliseconds for the previous document to release its lock

/** Resolve to whether the lock was granted. It is held until the tab closes or reloads. */
function acquireLock(name, options) {
  return new Promise((resolve) => {
    const holdLock = (lock) => {
      resolve(Boolean(lock));
      return lock && new Promise(() => {});
    };
    navigator.locks.request(location.pathname + name, options, holdLock).catch(() => resolve(false));
  });
}

/** A reloaded tab keeps its workspace. A new tab takes the browser's first one without a tab. */
async function acquireWorkspace() {
  const previous = sessionStorage.workspace;
  if (previous && (await acquireLock(previous, { signal: AbortSignal.timeout(RELOAD_TIMEOUT) }))) {
    return previous;
  }
  localStorage.browserId ??= crypto.randomUUID();
  for (let index = 0; ; index++) {
    const name = `${localStorage.browserId}-${index}`;
    if (await acquireLock(name, { ifAvailable: true })) return (sessionStorage.workspace = name);
  }
}

export const workspaceUrl = `workspaces/${await acquireWorkspace()}`;

/** GET `path`, or POST a file or a JSON `body` to it. Rejects with a message for the user. */
export async function sendRequest(path, body) {
  const options = body && { method: "POST", body: body instanceof File ? body : JSON.stringify(body) };
  const response = await fetch(`${workspaceUrl}/${path}`, options).catch(() => {
    throw new Error("the server does not respond; check that ovtr app is still running");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
