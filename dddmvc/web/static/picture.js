// A mel spectrogram with its title and axes.

import { bytes } from "./client.js";

const PLOT = { x: 42, y: 8, width: 250, height: 130 };
const COLOURS = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];
const TOP_KHZ = 8;
const mel = (kHz) => Math.log1p(kHz / 0.7);

export function figure({ name, seconds, bins, levels }) {
  const { x, y, width, height } = PLOT;
  const label = (text, attributes) => shape("text", { "text-anchor": "middle", ...attributes }, text);
  const step = [0.1, 0.5, 1, 2, 5].find((size) => seconds / size <= 6);
  const times = Array.from({ length: Math.floor(seconds / step) + 1 }, (_, i) => +(i * step).toFixed(1));
  const level = (kHz) => y + 4 + height * (1 - mel(kHz) / mel(TOP_KHZ));
  const plot = shape(
    "svg",
    { viewBox: "0 0 300 176", role: "img", "aria-label": `Mel spectrogram of the ${name.toLowerCase()}` },
    shape("image", { ...PLOT, preserveAspectRatio: "none", href: image(bytes(levels), bins) }),
    ...times.map((time) => label(time, { x: x + (width * time) / seconds, y: y + height + 15 })),
    ...[0, 0.5, 1, 2, 4, 8].map((kHz) => label(kHz, { x: x - 5, y: level(kHz), "text-anchor": "end" })),
    label("Time, s", { x: x + width / 2, y: y + height + 32 }),
    label("Frequency, kHz", { transform: `translate(11 ${y + height / 2}) rotate(-90)` }),
  );
  const element = document.createElement("figure");
  element.append(Object.assign(document.createElement("figcaption"), { textContent: name }), plot);
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function image(levels, bins) {
  const width = levels.length / bins;
  const pixels = new ImageData(width, bins);
  levels.forEach((level, i) => {
    const position = (level / 256) * (COLOURS.length - 1);
    const [from, to] = COLOURS.slice(Math.floor(position));
    const colour = from.map((value, channel) => value + (to[channel] - value) * (position % 1));
    pixels.data.set([...colour, 255], 4 * ((bins - 1 - (i % bins)) * width + Math.floor(i / bins)));
  });
  const canvas = Object.assign(document.createElement("canvas"), { width, height: bins });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas.toDataURL();
}
