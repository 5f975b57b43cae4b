// The browser's part of a session: its ID, the open tab and the selection's name. Runs once, on page load.

const STORAGE_KEY = "avdemo-session";
const createId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Call `operation` with sessionStorage, which an iframe with third-party storage blocked cannot access. */
function accessStorage(operation) {
  try {
    return operation(sessionStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

const storedContext = JSON.parse(accessStorage((storage) => storage.getItem(STORAGE_KEY)) ?? "{}");
const sessionId = storedContext.session_id ?? createId();
window.avdemoSession = {
  isRestored: false,
  serialize() {
    return JSON.stringify({
      session_id: sessionId,
      tab_name: window.avdemoTabName ?? storedContext.tab_name,
      selection_name: document.querySelector("[data-selection-name]")?.dataset.selectionName ?? storedContext.selection_name,
      is_restored: this.isRestored,
    });
  },
};

// A duplicated tab copies sessionStorage, so the entry exists only while this page is hidden or unloaded.
const saveSession = () => accessStorage((storage) => storage.setItem(STORAGE_KEY, window.avdemoSession.serialize()));
const updateStorage = () => (document.hidden ? saveSession() : accessStorage((storage) => storage.removeItem(STORAGE_KEY)));
addEventListener("pagehide", saveSession);
document.addEventListener("visibilitychange", updateStorage);
updateStorage();
