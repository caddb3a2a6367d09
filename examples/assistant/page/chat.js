// The server has the conversation. This tab keeps only its session's name, and its place in a reply that is running.
// Whatever the model or the user wrote goes into the page as text, never as markup.

const [log, input, send, stop, clear] = ["log", "question", "send", "stop", "clear"].map((id) =>
  document.getElementById(id),
);
sessionStorage.session ??= crypto.getRandomValues(new BigUint64Array(2)).join("");
const { session } = sessionStorage;
const historyUrl = `assistant/history/${session}`;

function add(parent, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement("div"), { className, textContent: text }));
}

function addExchange(question) {
  add(log, "question", question);
  return add(log, "reply");
}

function show(reply, event) {
  if (event.type === "text") {
    if (reply.lastChild?.className === "text") reply.lastChild.append(event.text);
    else if (event.text.trim()) add(reply, "text", event.text.trimStart());
  } else if (event.type === "tool_call") {
    add(reply, "tool", `${event.name}(${JSON.stringify(event.arguments)})`);
  } else if (event.type === "tool_result") {
    const call = reply.querySelector(".tool:not(.done)"); // Results come in the order of their calls.
    call.classList.add("done");
    call.classList.toggle("failed", event.failed);
    call.title = JSON.stringify(event.result);
  }
}

function setBusy(busy) {
  send.hidden = send.disabled = clear.disabled = busy;
  stop.hidden = !busy;
  stop.disabled = false;
}

async function request(url, method = "GET") {
  const response = await fetch(url, { method });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

function report(error) {
  add(log, "error", `The request failed: ${error.message}`);
}

/** Shows a reply as it comes. `running` has its `question`, and the `eventId` and `callId` of one that has started. */
function follow(running) {
  const resumed = "eventId" in running;
  const query = new URLSearchParams(resumed ? { last_event_id: running.eventId } : { q: running.question });
  const source = new EventSource(`assistant/events/${session}?${query}`);
  const reply = addExchange(running.question);
  let waiting;
  reply.ariaBusy = true;
  setBusy(true);

  function finish(className, text) {
    source.close();
    waiting?.remove();
    reply.ariaBusy = null;
    if (text) add(reply, className, text);
    setBusy(false);
    input.focus();
  }

  stop.onclick = () => {
    stop.disabled = true; // If the reply has not started yet, it is stopped when it does.
    if (running.callId)
      request(`assistant/stop/${running.callId}`, "POST").catch(() => finish("error", "The server did not answer."));
  };
  source.onopen = () => waiting?.remove();
  source.onmessage = ({ data, lastEventId }) => {
    const event = JSON.parse(data);
    if (event.type !== "started") return show(reply, event);
    Object.assign(running, { eventId: lastEventId, callId: event.call_id, after: event.after });
    sessionStorage.running = JSON.stringify(running);
    if (stop.disabled) stop.onclick();
  };
  source.addEventListener("end", () => {
    sessionStorage.removeItem("running");
    finish();
  });
  // Only the server's own last event clears `running`. A reload closes the source with an error too.
  source.onerror = ({ data }) => {
    if (data !== undefined) {
      sessionStorage.removeItem("running");
      const [, code, message] = JSON.parse(data).match(/^(\w+): (.*)/s);
      if (code === "FORBIDDEN") reply.replaceChildren();
      if (code === "CANCELLED") finish("note", "Stopped");
      else finish("error", message);
    } else if (source.readyState === EventSource.CONNECTING) {
      waiting?.remove();
      waiting = add(log, "note", "Reconnecting…");
    } else if (resumed) {
      finish(); // The server no longer has the events. If the reply ended, it is in the history.
      load(null).catch(report);
    } else {
      finish("error", "The server could not go on with this reply.");
    }
  };
}

async function load(running) {
  const exchanges = await (await request(historyUrl)).json();
  log.replaceChildren();
  // A reply that ended while the page was away is in the history too, and must not be shown twice.
  for (const exchange of exchanges.slice(0, running?.after)) {
    const reply = addExchange(exchange.question);
    for (const step of exchange.steps) show(reply, step);
    if (exchange.interrupted) add(reply, "note", "Stopped");
  }
  if (running) follow(running);
  else setBusy(false);
}

function ask(question) {
  if (!question || send.disabled) return;
  input.value = "";
  follow({ question });
  log.parentElement.scrollTop = 0;
}

input.form.onsubmit = (event) => {
  event.preventDefault();
  ask(input.value.trim());
};
for (const suggestion of document.querySelectorAll("#welcome button"))
  suggestion.onclick = () => ask(suggestion.textContent);
clear.onclick = () => {
  sessionStorage.removeItem("running");
  request(historyUrl, "DELETE")
    .then(() => load(null))
    .catch(report);
};
load(JSON.parse(sessionStorage.running ?? "null")).catch(report);
