// Records the camera and the microphone to a File.

class Webcam {
  static RESOLUTION = { width: { ideal: 1280 }, height: { ideal: 720 } };
  static CHUNK_MILLISECONDS = 1000;

  #stream;
  #recorder;

  constructor(container, toggleButton, onRecording, onError) {
    Object.assign(this, { container, toggleButton, onRecording, onError });
    this.preview = container.querySelector("video");
    this.cameraSelect = container.querySelector("select");
    this.recordButton = container.querySelector(".record");
    toggleButton.onclick = () => (container.hidden ? this.#open() : this.#close());
    this.cameraSelect.onchange = () => this.#open(this.cameraSelect.value);
    this.recordButton.onclick = () => (this.#recorder ? this.#stopRecording() : this.#startRecording());
  }

  async #open(deviceId) {
    if (!navigator.mediaDevices) return this.onError("The browser allows the webcam only over HTTPS or on localhost.");
    this.#close();
    this.toggleButton.disabled = true;
    try {
      const video = { ...Webcam.RESOLUTION, deviceId: deviceId && { exact: deviceId } };
      this.#stream = await navigator.mediaDevices.getUserMedia({ video, audio: true });
    } catch (error) {
      return this.onError(`The webcam or the microphone could not be opened: ${error.message}`);
    } finally {
      this.toggleButton.disabled = false;
    }
    this.preview.muted = true;
    this.preview.onplaying = () => (this.recordButton.disabled = false); // earlier, there is no frame to record
    this.preview.srcObject = this.#stream;
    this.container.hidden = false;
    this.toggleButton.ariaExpanded = true;
    await this.#listCameras();
  }

  async #listCameras() {
    const currentId = this.#stream.getVideoTracks()[0].getSettings().deviceId;
    const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
    this.cameraSelect.replaceChildren(...cameras.map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === currentId)));
    this.cameraSelect.hidden = cameras.length < 2;
  }

  /** Release the devices. This also ends and delivers a recording in progress. */
  #close() {
    this.#recorder?.stop();
    for (const track of this.#stream?.getTracks() ?? []) track.stop();
    this.container.hidden = true;
    this.recordButton.disabled = true;
    this.toggleButton.ariaExpanded = false;
  }

  #startRecording() {
    const chunks = [];
    this.#recorder = new MediaRecorder(this.#stream);
    this.#recorder.ondataavailable = ({ data }) => data.size && chunks.push(data);
    this.#recorder.onstop = () => this.#deliverRecording(chunks); // "stop" follows the last "dataavailable"
    this.#recorder.start(Webcam.CHUNK_MILLISECONDS);
    this.recordButton.textContent = "Stop recording";
    this.cameraSelect.disabled = true;
  }

  #stopRecording() {
    this.recordButton.disabled = true;
    this.#recorder.stop();
  }

  #deliverRecording(chunks) {
    this.#recorder = undefined;
    this.recordButton.textContent = "Start recording";
    this.recordButton.disabled = false;
    this.cameraSelect.disabled = false;
    if (!chunks.length) return this.onError("The recording is empty; record for longer.");
    this.#close();
    this.onRecording(new File(chunks, chunks[0].type.includes("mp4") ? "webcam.mp4" : "webcam.webm"));
  }
}
