// Live updates, confirmations, the theme and shortcuts. Pages are whole without it.
"use strict";

const PERIOD = 2000;
const PATIENCE = 20000;
const one = (selector) => document.querySelector(selector);
const idOf = (node) => node.getAttribute?.("id") ?? ""; // a field named "id" hides its form's .id

// This runs before the body is drawn, so the other theme never flashes.
if (localStorage.stokerTheme) document.documentElement.dataset.theme = localStorage.stokerTheme;

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.stokerTheme = root.dataset.theme = dark ? "light" : "dark";
}

// Changes only what differs, so that focus, scrolling and open folds survive. A node with an id never becomes
// another, which keeps a focused button from turning into that of a different job.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "SELECT" && old === document.activeElement) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const following = "follow" in old.dataset && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  const kept = new Set([...fresh.children].map(idOf));
  for (const child of [...old.children]) if (idOf(child) && !kept.has(idOf(child))) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let twin = next;
    while (idOf(child) && twin && idOf(twin) !== idOf(child)) twin = twin.nextSibling;
    if (twin && twin.nodeName === child.nodeName && idOf(twin) === idOf(child)) {
      while (next !== twin) next = drop(next);
      next = twin.nextSibling;
      patch(twin, child);
    } else old.insertBefore(child, next);
  }
  while (next) next = drop(next);
  if (following) old.scrollTop = old.scrollHeight;
}

function drop(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}

const isLive = () => sessionStorage.stokerPaused !== "yes";
const isBusy = () => document.hidden || one("dialog[open]") || !getSelection().isCollapsed || one("main :active");

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
  if (response.redirected) return location.reload(); // the session has ended
  if (response.status >= 500) throw new Error("the store is away");
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isBusy() || !isLive()) return;
  for (const part of ["#content", ".menu"]) patch(one(part), fresh.querySelector(part));
  document.title = fresh.title;
}

async function keepFresh() {
  if (isLive() && !isBusy() && "live" in one("#content").dataset) {
    one("#offline").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, PERIOD);
}

function askFirst(event) {
  const form = event.target;
  if (!form.dataset.confirm) return;
  event.preventDefault();
  const dialog = one("#confirm");
  one("#question").textContent = form.dataset.confirm;
  one("#agree").textContent = event.submitter.textContent;
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "yes" && form.submit();
  dialog.showModal();
}

let lastKey = "";
function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select") || one("dialog[open]")) return;
  const link = lastKey === "g" && [...document.querySelectorAll("[data-key]")].find((a) => a.dataset.key === event.key);
  lastKey = event.key;
  if (link) link.click();
  else if (event.key === "/") one("#find").focus();
  else if (event.key === "?") one("#shortcuts").showModal();
  else return;
  event.preventDefault();
}

// A link may carry the key after "#key=", a part that browsers never send to a server.
function logInFromLink() {
  if (!location.hash.startsWith("#key=")) return;
  one("#key").value = decodeURIComponent(location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
  one("#key").form.submit();
}

addEventListener("DOMContentLoaded", () => {
  if (one("#key")) {
    addEventListener("hashchange", logInFromLink); // pasting the link over the login page loads nothing anew
    return logInFromLink();
  }
  if (!one("#live")) return;
  const showLive = () => one("#live").setAttribute("aria-pressed", isLive());
  one("#live").onclick = () => {
    sessionStorage.stokerPaused = isLive() ? "yes" : "no";
    showLive();
  };
  showLive();
  one("#theme").onclick = switchTheme;
  addEventListener("submit", askFirst);
  addEventListener("keydown", shortcut);
  for (const log of document.querySelectorAll("[data-follow]")) log.scrollTop = log.scrollHeight;
  const address = new URL(location);
  if (address.searchParams.has("done")) {
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
  setTimeout(keepFresh, PERIOD);
});
