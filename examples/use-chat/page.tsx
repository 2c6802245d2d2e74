import { useChat } from "@ai-sdk/react";
import {
  type DynamicToolUIPart,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  type ToolUIPart,
} from "ai";
import { useState } from "react";
import { createRoot } from "react-dom/client";

type Answer = (answer: { id: string; approved: boolean }) => unknown;

function ToolCall({ part, answer }: { part: ToolUIPart | DynamicToolUIPart; answer: Answer }) {
  return (
    <section className="tool" data-state={part.state}>
      <header>
        <b>{getToolName(part)}</b> <small>{part.state.replace("-", " ")}</small>
      </header>
      <pre>{JSON.stringify(part.input)}</pre>
      {part.state === "output-available" && <pre>{String(part.output).trim()}</pre>}
      {part.state === "output-error" && <pre>{part.errorText}</pre>}
      {part.state === "approval-requested" && (
        <footer>
          <button type="button" onClick={() => answer({ id: part.approval.id, approved: true })}>
            Approve
          </button>
          <button type="button" onClick={() => answer({ id: part.approval.id, approved: false })}>
            Deny
          </button>
        </footer>
      )}
    </section>
  );
}

function Chat() {
  const [text, setText] = useState("");
  const { messages, sendMessage, status, stop, error, addToolApprovalResponse } = useChat({
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const busy = status === "submitted" || status === "streaming";

  return (
    <>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => {
            const key = `${message.id}-${index}`;
            if (isToolUIPart(part)) {
              return <ToolCall key={key} part={part} answer={addToolApprovalResponse} />;
            }
            const isProse = part.type === "text" || part.type === "reasoning";
            return (
              isProse && (
                <p key={key} className={part.type}>
                  {part.text}
                </p>
              )
            );
          })}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form
        onSubmit={(event) => {
          event.preventDefault();
          sendMessage({ text });
          setText("");
        }}
      >
        <input
          aria-label="Message"
          placeholder="Ask the agent"
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
        <button type="submit" disabled={busy || !text.trim()}>
          Send
        </button>
        <button type="button" disabled={!busy} onClick={stop}>
          Stop
        </button>
      </form>
    </>
  );
}

createRoot(document.getElementById("chat") as HTMLElement).render(<Chat />);
