"use strict";

// Names come from users' folders, so they only ever go into `textContent` and `value`.

const KEYED_CLASSES = 9;
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

let classes = [];
let queue = [];
let busy = false;
const labelled = [];
const passed = new Set();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, body) {
  const response = await fetch(path, body === undefined ? {} : { method: "POST", body });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Runs one action at a time, and shows its error.
async function act(action) {
  if (busy) return;
  busy = true;
  document.body.setAttribute("aria-busy", "true");
  byId("error").hidden = true;
  try {
    await action();
  } catch (error) {
    byId("error").textContent = error.message;
    byId("error").hidden = false;
  } finally {
    busy = false;
    document.body.removeAttribute("aria-busy");
  }
}

async function classify(file) {
  byId("answer").hidden = true;
  const [row] = (await call("predict?explain", file)).predictions;
  if (row.error) throw new Error(`${file.name}: ${row.error}`);
  URL.revokeObjectURL(byId("query").src);
  byId("query").src = URL.createObjectURL(file);
  const best = row.class_names[0];
  byId("verdict").textContent = row.known ? best : `Not recognised; nearest is ${best}`;
  const rows = row.class_names.map((name, rank) =>
    element("tr", {}, element("td", {}, name), element("td", {}, percent(row.probabilities[rank]))));
  byId("ranking").replaceChildren(...rows);
  const nearest = row.nearest.map((id) => element("img", { src: `photos/${id}`, alt: best }));
  byId("nearest").replaceChildren(...nearest);
  byId("answer").hidden = false;
}

function figureText(figure) {
  if (!figure) return "No figure yet: that takes two classes, one of them with two photos.";
  const [low, high] = figure.interval.map(percent);
  return `${percent(figure.accuracy)} right (${low} to ${high}) on ${figure.photos} labelled ` +
    "photos, each held out in turn. Later photos will score lower.";
}

// The first classes keep their keys from photo to photo; the guess is always on Enter.
function showTask() {
  const task = queue[0];
  byId("task").hidden = !task;
  byId("finished").hidden = Boolean(task);
  byId("skip").disabled = !task;
  if (!task) return;
  byId("photo").src = `photos/${task.photo}`;
  byId("file-name").textContent = task.file;
  byId("question").textContent = task.class ? `Is this really ${task.class}?` : "What is this?";
  const choice = (name, key, className = "") =>
    element("button", { className, onclick: () => act(() => label(name)) }, element("kbd", {}, key), name);
  const keyed = classes.slice(0, KEYED_CLASSES).map((name, index) => choice(name, `${index + 1}`));
  byId("choices").replaceChildren(...(task.guess ? [choice(task.guess, "Enter", "guess")] : []), ...keyed);
}

async function refresh() {
  const state = await call("api/state");
  classes = state.classes.map(([name]) => name);
  const photos = state.classes.reduce((sum, [, count]) => sum + count, 0);
  byId("summary").textContent = `${classes.length} classes, enrolled from ${photos} photos`;
  byId("labelling").hidden = !state.labelling;
  if (!state.labelling) return;
  byId("figure").textContent = figureText(state.figure);
  byId("undo").disabled = !state.can_undo;
  byId("class-names").replaceChildren(...classes.map((value) => element("option", { value })));
  if (!queue.length) queue = (await call("api/queue")).queue.filter((task) => !passed.has(task.photo));
  showTask();
}

async function label(name) {
  const task = queue[0];
  if (name === task.class) return skip();
  await call("api/label", JSON.stringify({ photo: task.photo, class: name }));
  labelled.push(queue.shift());
  byId("class-name").value = "";
  byId("class-name").blur();
  await refresh();
}

async function skip() {
  passed.add(queue.shift().photo);
  await (queue.length ? showTask() : refresh());
}

async function undo() {
  await call("api/undo", "");
  if (labelled.length) queue.unshift(labelled.pop());
  await refresh();
}

for (const id of ["file", "camera"]) {
  byId(id).onchange = ({ target }) => target.files.length && act(() => classify(target.files[0]));
}
document.ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  const [file] = event.dataTransfer.files;
  if (file) act(() => classify(file));
};
byId("skip").onclick = () => act(skip);
byId("undo").onclick = () => act(undo);
byId("new-class").onsubmit = (event) => {
  event.preventDefault();
  act(() => label(byId("class-name").value));
};
document.onkeydown = (event) => {
  const typing = event.target === byId("class-name");
  const pressing = event.key === "Enter" && event.target.matches("button, input");
  if (typing || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = [...document.querySelectorAll("#labelling:not([hidden]) kbd")];
  const key = keys.find((kbd) => kbd.offsetParent && kbd.textContent.toLowerCase() === event.key.toLowerCase());
  key?.parentElement.click();
};

act(refresh);
