package flex

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/volume"
)

// This file distinguishes a call that failed from a verb that the driver does not know. Drivers refuse unknown verbs in
// their own words, so Berth makes a control call: it repeats the call with a verb that no driver has, and compares the
// two answers.

// ControlVerb is the made-up verb of a control call.
const ControlVerb = "no-such-verb"

// verbNouns are the words that drivers use for "verb" in their messages.
const verbNouns = `command|operation|verb|call|action|method`

var (
	refusalPattern = regexp.MustCompile(
		`(?i)\b((not |un)(supported|implemented)|(unknown|invalid) (` + verbNouns + `))\b`)
	// filler matches the other words and the punctuation that a plain refusal may contain.
	filler = regexp.MustCompile(`(?i)\b(failure|error|the|this|is|yet|by|driver|` + verbNouns + `)\b|\W`)
	digits = regexp.MustCompile(`\d+`)
)

// failedByItself reports whether the driver failed without being killed or timing out.
func (r Result) failedByItself() bool {
	return (r.Status == Failure || r.Status == NoReply) && r.cause == nil && r.Code >= 0
}

// answerText returns the reply's status and message, or the whole output if there was no reply.
func (r Result) answerText() string {
	if r.Reply.Status == "" {
		return r.Output
	}
	return r.Reply.Status + " " + string(r.Reply.Message)
}

// SameAnswer reports whether a call and its control call got the same answer, ignoring the verb itself and numbers such
// as timestamps.
func SameAnswer(r, control Result) bool {
	expected := strings.ReplaceAll(control.answerText(), ControlVerb, r.Verb())
	return r.Status == control.Status && r.Code == control.Code &&
		digits.ReplaceAllString(r.answerText(), "0") == digits.ReplaceAllString(expected, "0")
}

// callControl repeats a call with ControlVerb.
func (d *Driver) callControl(ctx context.Context, c volume.Convention, secrets volume.Secrets, args []string) Result {
	return d.invoke(ctx, cmp.Or(c, volume.Modern), secrets, slices.Concat([]string{ControlVerb}, args[1:])...)
}

// refusesPlainly reports whether the driver said that the verb is unknown, and nothing else.
// "Unsupported protocol scheme" is no such answer.
func (r Result) refusesPlainly() bool {
	rest := strings.ReplaceAll(refusalPattern.ReplaceAllString(r.answerText(), ""), r.Verb(), "")
	return refusalPattern.MatchString(r.answerText()) && filler.ReplaceAllString(rest, "") == ""
}

// mayBeRefusal reports whether a failed call may be skipped, provided that its control call fails in the same way.
//
// Some drivers give one answer for everything that goes wrong. So unless the answer says that the verb is unknown, this
// is true only for calls that can be skipped without anything being formatted, unmounted or detached.
func (d *Driver) mayBeRefusal(v *volume.Volume, r Result) bool {
	if !r.failedByItself() || slices.Contains([]string{"getvolumename", "mount", "provision", "delete"}, r.Verb()) {
		return false
	}
	// Usage text may be that of a tool which the driver runs, so it does not count where there is a real disk.
	hasDisk := d.Attaches == AttachYes || block.Is(v.Device)
	if r.refusesPlainly() || usagePattern.MatchString(r.answerText()) && !hasDisk {
		return true
	}
	switch r.Verb() {
	case "attach":
		return d.Attaches == AttachMaybe && d.refusedProbes
	case "waitforattach", "isattached", "mountdevice":
		return d.Attaches == AttachMaybe && !block.Is(v.Device)
	}
	return false
}
