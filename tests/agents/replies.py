"""What the scripted model says, in each pack's shape."""


def calls(*pairs):
    return {"tool_calls": [{"name": name, "payload": payload} for name, payload in pairs]}


def select(*pairs):
    return {"action": "ok", "clarify_questions": [], **calls(*pairs)}


def clarify(*questions):
    return {"action": "clarify", "clarify_questions": list(questions), "tool_calls": []}


def check(relevant=True, grounded=True, retry=False, critique=""):
    return {"relevant": relevant, "grounded": grounded, "retry": retry, "critique": critique}


def turn(action, given=None, /, **arguments):
    thoughts = {"observation": "Seen.", "think": "Hm.", "response": "On it."}
    return {**thoughts, "action": action, "action_input": arguments if given is None else given}


def finish(answer="Done."):
    return turn("Finish", answer)


def decide(*actions, memory=""):
    thoughts = {"evaluation_previous_goal": "Unknown", "memory": memory, "next_goal": "Go on"}
    return {"current_state": thoughts, "action": list(actions)}


def done(text="Done.", success=True):
    return decide({"done": {"text": text, "success": success}})


def last_message(request):
    return request["messages"][-1]["content"]


def names(run, kind=None):
    return [step.name for step in run.trace if kind in (None, step.kind)]
