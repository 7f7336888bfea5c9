// One request to the server, which answers with a line of JSON for each event.

const GONE = "The server does not answer. Is dddmvc serve still running?";

export const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** Sends `files`, a list for each box in the server's order, and gives the result's bytes in parts. */
export async function ask(kind, settings, files, signal, tell) {
  const all = Object.values(files).flat();
  for (const file of all) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`${file.name} has moved or changed since it was chosen. Choose it again.`);
    });
  }
  const described = (_, value) => (value instanceof File ? { name: value.name, size: value.size } : value);
  const body = new Blob([JSON.stringify({ settings, files }, described), "\n", ...all]);
  const parts = [];
  for await (const event of events(kind, body, signal)) {
    signal.throwIfAborted();
    if (event.error) throw new Error(event.error);
    if (event.finished) return parts;
    if (event.data) parts.push(bytes(event.data));
    else tell(event);
  }
  throw new Error(GONE);
}

/** Ends early if the connection does. */
async function* events(kind, body, signal) {
  try {
    const headers = { "Content-Type": "application/x-dddmvc" };
    const response = await fetch(kind, { method: "POST", headers, body, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      yield* lines.map((line) => JSON.parse(line));
    }
  } catch {
    signal.throwIfAborted();
  }
}
