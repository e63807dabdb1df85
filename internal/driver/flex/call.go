package flex

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// A Result is one call of a driver, with secrets removed from all its text.
type Result struct {
	volume.Call
	Status Status
	Reply  Reply
	Code   int
	// Clean is set if an unmodified kubelet could parse the output. That needs exactly one JSON value on stdout and
	// stderr together, with fields of the right types.
	Clean bool
	// cause says why the driver could not start, or was stopped.
	cause error
	// again repeats the call with its original arguments, which still contain the secrets.
	again func(context.Context) Result
	// inferred is set if the verb counts as unknown because a control call failed in the same way. See refusal.go.
	inferred bool
}

// Repeat makes the same call once more.
func (r Result) Repeat(ctx context.Context) Result { return r.again(ctx) }

// Verb returns the call's first argument.
func (r Result) Verb() string { return r.Args[0] }

// Err describes an unsuccessful result. It never returns nil, so the caller must check Status first.
func (r Result) Err() error {
	var what string
	switch {
	case r.cause != nil:
		what = r.cause.Error()
	case r.Status == NotSupported:
		what = "is not supported"
	case (r.Status == Failure || r.inferred) && r.Reply.Message != "":
		return fmt.Errorf("driver %s: %s failed: %s", r.Driver, r.Verb(), shorten(string(r.Reply.Message), 600))
	case r.Status == Failure:
		what = fmt.Sprintf("failed with exit status %d", r.Code)
	case r.Code < 0:
		what = "was killed by a signal"
	default:
		what = fmt.Sprintf("gave no JSON reply and exit status %d", r.Code)
	}
	if r.Output != "" {
		what += "; it printed: " + shorten(r.Output, 600)
	}
	return fmt.Errorf("driver %s: %s %s", r.Driver, r.Verb(), what)
}

// Skipped reports whether the driver left an optional call to its caller.
func (r Result) Skipped() bool { return r.Status == NotSupported || r.Status == UnknownVerb }

func (d *Driver) timeout() time.Duration {
	return cmp.Or(time.Duration(d.settings.Timeout), d.dir.Timeout)
}

// StepTimeout implements volume.StepTimer. A step is up to two calls and a fallback.
func (d *Driver) StepTimeout() time.Duration { return 3 * d.timeout() }

// invoke runs the executable once and interprets its output.
func (d *Driver) invoke(
	ctx context.Context,
	convention volume.Convention,
	secrets volume.Secrets,
	args ...string,
) Result {
	ctx, cancel := context.WithTimeout(ctx, d.timeout())
	defer cancel()
	r := Result{Call: volume.Call{Time: time.Now(), Driver: d.Name}}
	r.again = func(ctx context.Context) Result { return d.invoke(ctx, convention, secrets, args...) }
	e, err := execute(ctx, d.dir.launcher(), d.Path, args)
	r.Duration, r.Code = time.Since(r.Time), e.code

	hide := redactor(secrets)
	for _, arg := range args {
		r.Args = append(r.Args, shorten(hide(arg), 2000))
	}
	merged := bytes.TrimSpace(slices.Concat(e.stdout, []byte("\n"), e.stderr))
	r.Output = shorten(hide(string(merged)), 2000)
	reply, replied := findReply(e.stdout, e.stderr)
	reply.Message = text(hide(string(reply.Message)))
	r.Reply, r.Clean = reply, replied && readableByKubelet(merged)

	switch {
	case e.stopped || ctx.Err() != nil && err != nil:
		limit := "--driver-timeout"
		if d.settings.Timeout != 0 {
			limit = "`timeout` in " + settingsPath(d.Path)
		}
		r.Status = TimedOut
		r.cause = fmt.Errorf("did not finish within %s and was stopped (see %s)", d.timeout(), limit)
		if errors.Is(ctx.Err(), context.Canceled) {
			r.cause = errors.New("was interrupted")
		}
	case err != nil:
		r.Status, r.cause = Failure, fmt.Errorf("could not start: %w; check the file's #! line and line endings", err)
	default:
		r.Status = interpret(reply, replied, merged, e.code, convention)
	}
	r.Call.Status = string(r.Status)
	if d.dir.Observe != nil {
		d.dir.Observe(r)
	}
	return r
}

// interpret decides the status of a call from its reply, if it gave one, its whole output and its exit code.
func interpret(reply Reply, replied bool, output []byte, code int, convention volume.Convention) Status {
	status, _ := reply.verdict()
	switch {
	case code < 0:
		return NoReply
	case !replied && isSilenceOrUsage(output):
		return UnknownVerb
	case !replied:
		return NoReply
	case status == Success && code != 0 && convention != volume.Legacy:
		return Failure
	case status == Failure && isUnknownVerbMessage(string(reply.Message)):
		return UnknownVerb
	}
	return status
}

// isSilenceOrUsage reports whether output is empty or usage text, and holds no malformed attempt at a reply.
func isSilenceOrUsage(output []byte) bool {
	return (len(output) == 0 || usagePattern.Match(output)) && !bytes.Contains(output, []byte(`"status"`))
}

// isUnknownVerbMessage reports whether a failure's message is the driver's own, such as "Unknown command". A long
// message, or one with a prefix such as "iscsiadm: ", is more likely the error of a tool that the driver ran.
func isUnknownVerbMessage(message string) bool {
	return usagePattern.MatchString(message) && len(message) < 60 && !strings.Contains(message, ": ")
}

func readableByKubelet(output []byte) bool {
	var strict struct {
		Status, Message, Device, VolumeName string
		Attached                            bool
		Capabilities                        map[string]bool
	}
	return json.Unmarshal(output, &strict) == nil
}

func shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2]+" [...] "+s[len(s)-limit/2:], "")
}
