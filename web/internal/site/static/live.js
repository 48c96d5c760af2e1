// Keeps a page live by fetching it again and changing only what differs,
// so that focus, scrolling and half-typed text stay where they are.

const bar = document.getElementById("bar");
const main = document.getElementById("main");
const stale = document.getElementById("stale");

export async function keepLive(afterUpdate) {
  let updated = new Date();
  while (main.dataset.refresh > 0) {
    await pause(main.dataset.refresh * 1000);
    if (document.hidden) continue;
    try {
      const response = await fetchAgain();
      // The session has expired. Only a whole page can follow the way to the provider, and another fetch would cut that short.
      if (response.status === 401) return location.reload();
      await show(response);
      afterUpdate();
      updated = new Date();
      stale.hidden = true;
    } catch (error) {
      stale.textContent = `Not live since ${updated.toLocaleTimeString()}. ${error.message}. Trying again.`;
      stale.hidden = false;
    }
  }
}

// A tab that is looked at again catches up at once.
function pause(milliseconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, milliseconds);
  });
}

function fetchAgain() {
  return fetch(location.href, { signal: AbortSignal.timeout(35_000) }).catch(() => {
    throw new Error("The dashboard does not answer");
  });
}

// While the cluster is away, the last page stays. One that the person may no longer see, or that is gone, gives way to a notice.
async function show(response) {
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const content = fresh.getElementById("main");
  if (!content || response.status >= 500) {
    throw new Error(fresh.querySelector("h1")?.textContent ?? `The dashboard answered ${response.status}`);
  }
  // What a person is about to confirm must not change under them.
  if (response.ok && document.querySelector("dialog[open]")) return;
  document.querySelector("dialog[open]")?.close();
  document.title = fresh.title;
  morph(bar, fresh.getElementById("bar"));
  morph(main, content);
}

function morph(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches(".log") && isBeingRead(node)) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (!node.matches(".plot")) morphChildren(node, fresh);
}

// Children with an id are matched by it, and the others by their place.
function morphChildren(node, fresh) {
  const left = [...node.childNodes];
  for (const wanted of [...fresh.childNodes]) {
    const at = left.findIndex((child, i) => (wanted.id ? child.id === wanted.id : i === 0 && !child.id));
    if (at < 0) {
      node.insertBefore(wanted, left[0] ?? null);
      continue;
    }
    for (const gone of left.splice(0, at)) gone.remove();
    morph(left.shift(), wanted);
  }
  for (const gone of left) gone.remove();
}

// A log stands still while it is scrolled back or has text selected.
function isBeingRead(log) {
  const selection = getSelection();
  return log.scrollTop < -4 || (!selection.isCollapsed && log.contains(selection.anchorNode));
}
