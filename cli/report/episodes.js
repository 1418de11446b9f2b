// The controls: which group is drawn, what colours it, and which turn is open.

const TRUTH = "truth";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const view = { wanted: null, row: 0, column: 0 }; // `wanted` is the estimator last picked, which a group may lack

const run = () => data.runs[byId("run").selectedIndex];
const batch = () => run().batches[byId("batch").selectedIndex];

function offer(id, labels, chosen = 0) {
  byId(id).replaceChildren(...labels.map((label) => html("option", {}, label)));
  byId(id).selectedIndex = chosen;
  byId(id).parentElement.hidden = labels.length < (id === "group" ? 1 : 2);
}

const played = (group) => group.episodes.filter((episode) => !episode.borrowed && episode.stop !== "error");
const wins = (group) => played(group).filter((episode) => episode.stop === "success").length;
const isMixed = (group) => wins(group) > 0 && wins(group) < played(group).length;

// It opens on the latest group with both wins and losses, which has the most to show.
function showRun() {
  const { batches, sample } = run();
  byId("sample").textContent = sample;
  const latest = batches.findLastIndex((each) => each.groups.some(isMixed));
  offer("batch", batches.map((each) => each.name), Math.max(latest, 0));
  showBatch();
}

function showBatch() {
  const groups = batch()?.groups ?? [];
  const label = (group) => [`${wins(group)} of ${played(group).length} won`, text(group.type), text(group.task)];
  offer("group", groups.map((group) => dotted(label(group))), Math.max(groups.findIndex(isMixed), 0));
  byId("viewer").hidden = byId("scale").hidden = !groups.length;
  if (groups.length) showGroup();
}

function showGroup() {
  const group = batch().groups[byId("group").selectedIndex];
  const audited = group.turns.some((turn) => turn.truth != null);
  const choices = { ...group.credit, ...(audited && { [TRUTH]: group.turns.map((turn) => turn.truth) }) };
  const names = Object.keys(choices);
  const chosen = names.includes(view.wanted) ? view.wanted : names[0];
  Object.assign(view, { group, choices, row: 0, column: 0 });
  byId("estimators").replaceChildren(
    ...names.map((name) => {
      const radio = html("input", { type: "radio", name: "estimator" });
      radio.checked = name === chosen;
      radio.onchange = () => colour((view.wanted = name));
      return html("label", {}, radio, html("span", {}, name));
    }),
  );
  byId("remark").textContent = remarks(group, audited).filter(Boolean).join(" ");
  colour(chosen);
  byId("tree").scrollTo(0, 0);
}

function remarks(group, audited) {
  const trained = Object.keys(group.credit).some((name) => name.startsWith("as trained"));
  return [
    trained && "Training used the first of these. The others are computed here, with their default settings.",
    group.episodes.length === 1 && "Most estimators compare a task's episodes, and give a lone one no credit.",
    group.skipped && "This group was played, and not trained on.",
    group.lead && "The expert began this task: a first turn lists its actions.",
    group.baseline != null && `The task was expected to earn ${number(group.baseline)}.`,
    group.episodes.some((each) => each.borrowed) && "A borrowed episode only shifts the baseline.",
    audited && "The small box on a turn is its true advantage, measured by forking, on a colour scale of its own.",
  ];
}

function colour(name) {
  const { grid, buttons, scale } = drawTree(view.group, view.choices[name] ?? []);
  view.buttons = buttons;
  byId("tree").replaceChildren(grid);
  const ramp = [-1, -0.6, -0.3, -0.1, 0, 0.1, 0.3, 0.6, 1].map((value) => paint(html("i"), value, 1));
  const legend = [signed(-scale, 2), html("span", {}, ramp), signed(scale, 2)];
  byId("scale").replaceChildren(...(scale ? legend : ["No turn has credit"]));
  openTurn(view.row, view.column);
}

function openTurn(row, column) {
  const button = view.buttons[row]?.[column];
  if (!button) return null;
  Object.assign(view, { row, column });
  for (const old of byId("tree").querySelectorAll("[aria-current]")) {
    old.removeAttribute("aria-current");
    old.tabIndex = -1;
  }
  button.setAttribute("aria-current", "true");
  button.tabIndex = 0;
  const episode = view.group.episodes[column];
  const parts = row < episode.path.length ? describeTurn(view.group, episode, row) : describeEnding(episode);
  byId("detail").replaceChildren(...parts);
  return button;
}

byId("tree").onclick = (event) => {
  const at = event.target.closest("button")?.dataset;
  if (at) openTurn(Number(at.row), Number(at.column));
};

byId("tree").onkeydown = (event) => {
  if (!MOVES[event.key] || event.altKey) return;
  event.preventDefault();
  const [down, right] = MOVES[event.key];
  const column = view.column + right;
  const length = view.group.episodes[column]?.path.length;
  if (length !== undefined) openTurn(Math.min(view.row + down, length), column)?.focus();
};

byId("run").onchange = showRun;
byId("batch").onchange = showBatch;
byId("group").onchange = showGroup;
offer("run", data.runs.map((each) => each.name));
showRun();
