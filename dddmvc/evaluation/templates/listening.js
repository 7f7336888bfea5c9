const QUESTIONS = {
  naturalness: {
    title: "How natural does each recording sound?",
    advice: "Judge how much it sounds like a real person, cleanly recorded. Ignore whose voice it is.",
    scale: ["Bad", "Poor", "Fair", "Good", "Excellent"],
  },
  similarity: {
    title: "How like the reference is each voice?",
    advice: "Judge whether the same person is speaking. Ignore the words and the quality of the sound.",
    scale: ["Another", "Unlike", "Unsure", "Alike", "The same"],
  },
};
const $ = id => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const audio = new Audio();
let name, session, at, playing, saving = Promise.resolve();

async function ask(action, fields) {
  const reply = await fetch(action, { method: "POST", body: JSON.stringify({ name, ...fields }) })
    .catch(() => Promise.reject(new Error("the test cannot be reached")));
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function stop() {
  audio.pause();
  if (playing) playing.ariaPressed = false;
  playing = null;
}

/** Plays from the start, or stops if this one is playing. Resolves to whether it began. */
async function play(button, place) {
  const again = playing === button;
  stop();
  if (again) return false;
  playing = button;
  button.ariaPressed = true;
  audio.src = `audio/${session.id}/${at}/${place}`;
  try {
    await audio.play();
    return true;
  } catch (error) {
    if (error.name === "AbortError") return false;
    stop();
    $("problem").textContent = "That recording could not be played. Please try again.";
    return false;
  }
}

function sound(score, place) {
  const letter = String.fromCharCode(65 + place), screen = at, { scores } = session.screens[at];
  const button = make("button", { textContent: `▶ ${letter}`, ariaLabel: `Play ${letter}`, ariaPressed: false });
  const slider = make("input", { type: "range", max: 100, ariaLabel: `Score of ${letter}`, disabled: score === null });
  const number = make("output");
  const display = value => {
    slider.value = value ?? 50;
    slider.className = value === null ? "unrated" : "";
    number.value = value ?? "–";
  };
  // One at a time, so that the last position of a slider is the one that is kept.
  const rate = (score = slider.valueAsNumber) => {
    display(score);
    saving = saving.then(() => ask("rate", { screen, place, score })).then(
      () => { scores[place] = score; $("problem").textContent = ""; },
      error => { display(scores[place]); $("problem").textContent = `Not saved: ${error.message}. Please rate ${letter} again.`; },
    ).then(allowNext);
  };
  button.onclick = async () => { if (await play(button, place)) slider.disabled = false; };
  slider.oninput = () => number.value = slider.value;
  slider.onchange = () => rate();
  slider.onclick = () => slider.className && rate();  // Choosing the 50 that it starts at changes nothing.
  display(score);
  const row = make("div", { className: "sound" });
  row.append(button, slider, number);
  return row;
}

const unfinished = screen => screen.scores.includes(null);
const allowNext = () => $("next").disabled = at < session.screens.length && unfinished(session.screens[at]);

function show(number) {
  stop();
  const screen = session.screens[at = number];
  $("welcome").hidden = true;
  $("screen").hidden = !screen;
  $("thanks").hidden = Boolean(screen);
  if (!screen) return;
  const { title, advice, scale } = QUESTIONS[screen.question];
  const changed = at > 0 && session.screens[at - 1].question !== screen.question;
  $("progress").textContent = `${name}, screen ${at + 1} of ${session.screens.length}`;
  $("question").textContent = (changed ? "A new question. " : "") + title;
  $("advice").textContent = advice;
  $("scale").replaceChildren(...scale.map(textContent => make("span", { textContent })));
  $("sounds").replaceChildren(...screen.scores.map(sound));
  $("back").disabled = at === 0;
  allowNext();
  $("question").focus();
}

function resume() {
  history.replaceState({ name }, "");  // A reload goes on; a new tab starts afresh.
  const next = session.screens.findIndex(unfinished);
  show(next < 0 ? session.screens.length : next);
}

async function join(given, sure) {
  name = given.trim();
  try {
    session = await ask("join");
  } catch (error) {
    $("problem").textContent = `Could not start: ${error.message}.`;
    return;
  }
  $("problem").textContent = "";
  const begun = session.screens.some(screen => screen.scores.some(score => score !== null));
  if (begun && !sure) $("known").hidden = false;
  else resume();
}

audio.onended = stop;
$("welcome").onsubmit = event => { event.preventDefault(); join($("name").value, false); };
$("name").oninput = () => $("known").hidden = true;
$("resume").onclick = resume;
$("reference").onclick = () => play($("reference"), "reference");
$("next").onclick = () => show(at + 1);
$("back").onclick = $("review").onclick = () => show(at - 1);
document.querySelector("#thanks a").onclick = () => history.replaceState(null, "");
if (history.state?.name) join(history.state.name, true);
