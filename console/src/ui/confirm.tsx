import { useState } from "preact/hooks";
import { isCode, messageOf } from "../api/client";
import { Form } from "./controls";
import { sentence } from "./format";
import { closeDialog, openDialog } from "./overlays";
import { Note } from "./states";

type Props = {
  text: string;
  action: string;
  /** What the button says once the server has answered that only force will do. */
  forced?: string;
  run: (force: boolean) => unknown;
};

/** Asks before something that cannot be taken back. */
export function confirm(title: string, props: Props) {
  openDialog(title, <Confirmation {...props} />);
}

function Confirmation({ text, action, forced, run }: Props) {
  const [conflict, setConflict] = useState<string>();
  const submit = async () => {
    try {
      await run(!!conflict);
      closeDialog();
    } catch (error) {
      if (!forced || conflict || !isCode(error, "conflict")) throw error;
      setConflict(sentence(messageOf(error)));
    }
  };
  return (
    <Form
      submit={submit}
      action={(conflict && forced) || action}
      look="danger"
      cancel={closeDialog}
    >
      <p>{text}</p>
      {conflict && <Note tone="warn">{conflict}</Note>}
    </Form>
  );
}
