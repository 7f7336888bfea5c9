// A box that takes files: chosen, dropped or recorded. What it lists is exactly what is sent.

export class Box {
  files = [];
  #recorder = null;
  #recordings = 0;

  /** `limit` is in bytes. `changed` is called whenever the files change. */
  constructor(element, limit, changed) {
    Object.assign(this, { element, limit, changed });
    this.input = element.querySelector("input[type=file]");
    this.input.onchange = () => {
      this.add([...this.input.files]);
      this.input.value = "";
    };
    element.querySelector(".choose").onclick = () => this.input.click();
    element.querySelector(".record").onclick = () => (this.#recorder ? this.finishRecording() : this.#record());
    element.ondragover = () => element.classList.add("over");
    element.ondragleave = () => element.classList.remove("over");
    element.ondrop = ({ dataTransfer }) => {
      element.classList.remove("over");
      if ([...dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
        this.complain("That is a folder. Open it, and drop its files.");
      } else {
        this.add([...dataTransfer.files]);
      }
    };
  }

  add(files) {
    if (!files.length) return;
    const all = this.input.multiple ? [...this.files, ...files] : files;
    if (all.length > 1 && !this.input.multiple) {
      this.complain(`This box takes one file, not ${all.length}. To convert a folder, use dddmvc convert.`);
    } else if (all.reduce((sum, file) => sum + file.size, 0) > this.limit) {
      const names = files.map((file) => file.name).join(", ");
      this.complain(`${names}: over the limit of ${this.limit / 1e6} MB, which --max-upload sets.`);
    } else {
      this.#show(all);
    }
  }

  complain(message) {
    this.element.querySelector(".error").textContent = message;
  }

  /** Resolves once any recording in progress has become a file. */
  async finishRecording() {
    const recorder = this.#recorder;
    if (!recorder) return;
    await new Promise((resolve) => {
      recorder.addEventListener("stop", resolve);
      recorder.stop();
    });
  }

  #show(files) {
    this.files = files;
    this.complain("");
    for (const player of this.element.querySelectorAll("audio")) URL.revokeObjectURL(player.src);
    this.element.querySelector("ul").replaceChildren(...files.map((file) => this.#row(file)));
    this.changed();
  }

  #row(file) {
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const remove = make("button", { type: "button", textContent: "Remove", ariaLabel: `Remove ${file.name}` });
    remove.onclick = () => this.#show(this.files.filter((other) => other !== file));
    const player = make("audio", { controls: true, src: URL.createObjectURL(file), ariaLabel: file.name });
    player.onerror = () => (player.hidden = true); // The server reads much that a browser cannot play.
    const row = make("li");
    row.append(make("span", { textContent: file.name }), remove, player);
    return row;
  }

  async #record() {
    if (!navigator.mediaDevices) return this.complain("A browser records only on localhost or over HTTPS.");
    const button = this.element.querySelector(".record");
    let stream;
    try {
      button.disabled = true;
      // A browser's processing for calls changes the voice.
      const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
      stream = await navigator.mediaDevices.getUserMedia({ audio });
    } catch (error) {
      return this.complain(`The microphone cannot be used: ${error.message}`);
    } finally {
      button.disabled = false;
    }
    const recorder = (this.#recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128000 }));
    const parts = [];
    const started = Date.now();
    const label = () => (button.textContent = `Stop (${Math.floor((Date.now() - started) / 1000)} s)`);
    recorder.ondataavailable = ({ data }) => {
      parts.push(data);
      label();
    };
    recorder.onstop = () => {
      for (const track of stream.getTracks()) track.stop();
      this.#recorder = null;
      button.textContent = "Record";
      button.classList.remove("recording");
      const suffix = parts[0]?.type.match(/\/(\w+)/)?.[1] ?? "webm";
      this.add([new File(parts, `${this.element.id}-recording-${++this.#recordings}.${suffix}`)]);
    };
    recorder.start(500);
    button.classList.add("recording");
    this.complain("");
    label();
  }
}
