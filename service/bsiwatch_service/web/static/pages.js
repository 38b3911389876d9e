// Keeps a page current, says so when it cannot, and sends a clinician's answer to an alert.

const main = document.querySelector("main");
const trouble = document.getElementById("trouble");
const asOf = document.getElementById("as-of");
const interval = 1000 * main.dataset.seconds;
const PATIENCE = 4000;
let heard = Date.now(), turn = 0, timer, closed = false;

// Changes only what differs, so that focus, selection and scrolling survive an update.
function patch(old, fresh) {
  const kept = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((node) => {
    const at = kept.findIndex((each) => each.nodeName === node.nodeName && each.id === node.id);
    return [at < 0 ? null : kept.splice(at, 1)[0], node];
  });
  kept.forEach((node) => node.remove());
  pairs.forEach(([match, node], place) => {
    if (old.childNodes[place] !== match) old.insertBefore(match ?? node, old.childNodes[place] ?? null);
    if (!match || match.isEqualNode(node)) return;
    if (node.nodeType !== Node.ELEMENT_NODE) return void (match.data = node.data);
    for (const name of match.getAttributeNames()) if (!node.hasAttribute(name)) match.removeAttribute(name);
    for (const { name, value } of node.attributes) if (match.getAttribute(name) !== value) match.setAttribute(name, value);
    patch(match, node);
  });
}

function show(html) {
  const focused = document.activeElement, holder = main.contains(focused) && focused.closest("[id]").id;
  const template = document.createElement("template");
  template.innerHTML = html;
  patch(main, template.content);
  if (!holder || document.activeElement === focused) return;
  // Its row has moved, or its button has done its work.
  const again = document.getElementById(holder), link = again?.matches("tr") && again.querySelector("a");
  (link || again || document.getElementById("alert") || main).focus({ preventScroll: true });
}

function warn(text, ...more) {
  document.body.classList.toggle("stale", Boolean(text));
  if (trouble.textContent !== text) trouble.replaceChildren(text, ...more);
}

// Whoever may no longer see the page must not be left looking at its patients.
function close(text, action) {
  closed = true;
  main.replaceChildren();
  document.querySelectorAll("dialog").forEach((each) => each.remove());
  const link = Object.assign(document.createElement("a"), { href: location.href.split("#")[0], textContent: action });
  warn(text, " ", link);
  link.focus();
}

function watch() {
  if (closed || Date.now() - heard < interval + PATIENCE) return;
  warn(`This page is not up to date: it has lost the service. What it shows is from ${asOf.textContent}. It keeps trying.`);
}

async function refresh() {
  clearTimeout(timer);
  if (closed || document.hidden) return;
  const own = ++turn, headers = { "X-Shown": main.dataset.shown };
  try {
    const response = await fetch(location.href, { headers, redirect: "manual", signal: AbortSignal.timeout(10000) });
    const html = await response.text(), tag = response.headers.get("X-Shown");
    if (own !== turn) return;
    if (response.status === 401) return close("Your session has ended, so this page is no longer shown.", "Sign in again");
    if ([403, 404].includes(response.status)) return close("This page is no longer available.", "Reload it");
    // Without a tag, the answer is an error's or a proxy's.
    if (tag) {
      if (response.status === 200) show(html);
      [main.dataset.shown, asOf.textContent, heard] = [tag, response.headers.get("X-As-Of"), Date.now()];
      warn("");
    }
  } catch {
    // `watch` tells the reader, unless the next try works.
  }
  if (own === turn) timer = setTimeout(refresh, interval);
}

// Gives what went wrong, or nothing.
async function send(path, body) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": document.querySelector("[name=csrf]").content };
  try {
    const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(10000) });
    const { detail } = await response.json();
    if (!response.ok) return `${detail[0].toUpperCase()}${detail.slice(1)}.`;
  } catch {
    return "The service did not answer, so this may not have been recorded. Try again.";
  }
}

async function act({ act: kind, path, whom }) {
  const dialog = document.getElementById(`ask-${kind}`);
  if (!dialog) {
    const problem = await send(path, {});
    if (problem) {
      document.getElementById("refused-why").textContent = problem;
      document.getElementById("refused").showModal();
    }
    return refresh();
  }
  const form = dialog.querySelector("form"), problem = dialog.querySelector(".problem");
  form.reset();
  [dialog.querySelector(".whom").textContent, problem.textContent] = [whom, ""];
  // For the alert that was on the page when the dialog opened, whatever has come since.
  form.onsubmit = async (event) => {
    event.preventDefault();
    const { hours, reason, note } = Object.fromEntries(new FormData(form));
    problem.textContent = (await send(path, { hours: hours && Number(hours), reason, note: note || undefined })) ?? "";
    if (!problem.textContent) dialog.close();
    refresh();
  };
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  const { target } = event, choice = target.closest("[data-choice]"), button = target.closest("[data-act]");
  if (choice) {
    event.preventDefault();
    history.replaceState(null, "", choice.href);
    refresh();
  } else if (button) {
    act({ ...button.dataset });
  } else if (target.closest("[data-cancel]")) {
    target.closest("dialog").close();
  } else if (!target.closest("a") && !getSelection().toString()) {
    target.closest(".board tr[id]")?.querySelector("a").click();
  }
});

if (interval) {
  timer = setTimeout(refresh, interval);
  setInterval(watch, 500);
  // A hidden page does not ask, so it is marked stale by the time that it is looked at again.
  document.addEventListener("visibilitychange", () => (watch(), refresh()));
}
