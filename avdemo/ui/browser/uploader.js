// Uploads files with their relative names, which Gradio's own upload components discard.
// Gradio supplies `element` and `trigger`. An item is { file, name }.

const UPLOAD_URL = `${window.gradio_config.root.replace(/\/$/, "")}/gradio_api/upload`;
const dropZone = element.querySelector("#dropzone");
const statusLine = element.querySelector(".upload-status");
let pendingUploads = Promise.resolve();

function showStatus(text, isError = false) {
  statusLine.textContent = text;
  statusLine.classList.toggle("error", isError);
}

/** Resolve to the file's path on the server. XMLHttpRequest reports upload progress, and fetch does not. */
function uploadFile(file, onProgress) {
  return new Promise((resolve, reject) => {
    if (file.size > SETTINGS.maxFileBytes) throw new Error(`it is over this server's limit of ${SETTINGS.maxFileBytes / 1e9} GB.`);
    const request = new XMLHttpRequest();
    const form = new FormData();
    form.append("files", file, file.name);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onerror = () => reject(new Error("the connection failed, or the file is unreadable."));
    request.onload = () => (request.status === 200 ? resolve(JSON.parse(request.responseText)[0]) : reject(new Error(request.responseText)));
    request.open("POST", UPLOAD_URL);
    request.send(form);
  });
}

function isMediaName(name) {
  return !`/${name}`.includes("/.") && SETTINGS.suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));
}

async function uploadItems(allItems, isDirectory) {
  const items = isDirectory ? allItems.filter(({ name }) => isMediaName(name)) : allItems;
  if (items.length > SETTINGS.maxFileCount) {
    return showStatus(`${items.length} files are over this server's limit of ${SETTINGS.maxFileCount}; choose fewer.`, true);
  }
  const files = [];
  const errors = [];
  for (const [index, { file, name }] of items.entries()) {
    const counter = items.length > 1 ? ` (${index + 1} of ${items.length})` : "";
    try {
      const path = await uploadFile(file, (fraction) => showStatus(`Uploading ${name}${counter}: ${Math.round(100 * fraction)}%`));
      files.push({ path, name });
    } catch (error) {
      errors.push(`${name} was not uploaded: ${error.message}`);
    }
  }
  showStatus(errors.join("\n"), errors.length > 0);
  if (files.length || !errors.length) trigger("uploaded", { files, is_directory: isDirectory });
}

/** Uploads run in order, so that a slow earlier one cannot replace a later one. */
function queueUpload(itemsOrPromise, isDirectory = false) {
  pendingUploads = pendingUploads
    .then(async () => uploadItems(await itemsOrPromise, isDirectory))
    .catch((error) => showStatus(`The files could not be read: ${error.message}`, true));
}

/** Return the items under a dropped entry, named with `prefix` and their path below it. */
async function readEntry(entry, prefix) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), name: prefix }];
  const reader = entry.createReader();
  const items = [];
  while (true) {
    const children = await new Promise(reader.readEntries.bind(reader));
    if (!children.length) return items;
    for (const child of children) items.push(...(await readEntry(child, prefix ? `${prefix}/${child.name}` : child.name)));
  }
}

function handleDrop(event) {
  event.preventDefault();
  dropZone.classList.remove("dragging");
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  const files = [...event.dataTransfer.files];
  if (entries.some((entry) => entry.isDirectory)) {
    const itemLists = entries.map((entry) => readEntry(entry, entries.length > 1 ? entry.name : ""));
    queueUpload(Promise.all(itemLists).then((lists) => lists.flat()), true);
  } else if (files.length) {
    queueUpload(files.map((file) => ({ file, name: file.name })));
  }
}

for (const input of element.querySelectorAll("input[type=file]")) {
  input.onchange = () => {
    // Names are relative to the selected directory, as they are on the command line.
    const items = [...input.files].map((file) => ({ file, name: file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name }));
    input.value = ""; // so that choosing the same file again is a change
    if (items.length) queueUpload(items, input.webkitdirectory);
  };
}
dropZone.ondragover = (event) => {
  event.preventDefault();
  dropZone.classList.add("dragging");
};
dropZone.ondragleave = () => dropZone.classList.remove("dragging");
dropZone.ondrop = handleDrop;
new Webcam(
  element.querySelector(".webcam"),
  element.querySelector(".open-webcam"),
  (file) => queueUpload([{ file, name: file.name }]),
  (message) => showStatus(message, true),
);
