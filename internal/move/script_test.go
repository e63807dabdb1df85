package move_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/move"
)

// TestScripts runs the files in testdata. Each begins with a wanted move in the step Copy, of one volume. A line is an
// event, and is followed by all the actions that it must bring, each after "> ". Those take effect at once. Lines that
// are joined by "&" are one event. The events are:
//
//	start | on-drain | volumes 2 | cancel | overdue
//	source | target                  that node reaches its present step
//	away | back                      the target fails, or recovers
//	accepted                         the target has accepted, and has not opened its copy yet
//	pod source|unscheduled|elsewhere [stays] [guarded] [holds] [terminating] [kept-waiting]
//	no-pod
//	pv old|missing|new               somebody else changes the first PV
func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			v := &move.View{Wanted: true, ExpectsPod: true, PVs: []move.PV{move.Old}}
			v.Record = &move.Order{Step: move.Copy, Epoch: 1}
			var got []string
			for i, line := range strings.Split(string(text)+"\nstart", "\n") {
				want, expects := strings.CutPrefix(line, "> ")
				switch {
				case line == "" || line[0] == '#':
				case expects && len(got) > 0 && got[0] == want:
					got = got[1:]
				case expects || len(got) > 0:
					t.Fatalf("%s:%d: before %q the actions are %q", file, i+1, line, got)
				default:
					for event := range strings.SplitSeq(line, "&") {
						apply(t, v, strings.Fields(event))
					}
					got = settle(v)
				}
			}
		})
	}
}

func apply(t *testing.T, v *move.View, words []string) {
	has := func(word string) bool { return slices.Contains(words, word) }
	switch words[0] {
	case "start":
	case "on-drain":
		v.OnDrain = true
	case "volumes":
		v.PVs = []move.PV{move.Old, move.Old}
	case "cancel":
		v.Wanted = false
	case "overdue":
		v.Overdue = true
	case "source":
		v.Source.Reached = v.Source.Epoch
	case "target":
		v.Record.Reached, v.Record.Accepted = v.Record.Epoch, v.Record.Accepted || v.Record.Step == move.Switch
	case "away", "back":
		v.TargetIsAway = words[0] == "away"
	case "accepted":
		v.Record.Accepted = true
	case "pod":
		v.Pods = []move.Pod{{
			Place: move.Place(words[1]), Stays: has("stays"), Guarded: has("guarded"), Holds: has("holds"),
			Terminating: has("terminating"), KeptWaiting: has("kept-waiting"),
		}}
	case "no-pod":
		v.Pods = nil
	case "pv":
		v.PVs[0] = move.PV(words[1])
	default:
		t.Fatalf("%q is no event", words)
	}
}

// settle carries out actions until there is none, and returns them.
func settle(v *move.View) (actions []string) {
	for len(actions) < 20 {
		a := move.Decide(*v)
		text := string(a.Verb)
		switch a.Verb {
		case move.Wait:
			return actions
		case move.Advance:
			v.Record.Step, v.Record.Epoch, text = a.Step, v.Record.Epoch+1, fmt.Sprint(text, " to ", a.Step)
		case move.TellSource:
			v.Source, text = &move.Order{Step: a.Step, Epoch: a.Epoch}, fmt.Sprint(text, " ", a.Step)
		case move.Evict:
			v.Pods[a.Index].Terminating = true
		case move.RemovePV:
			v.PVs[a.Index] = move.Missing
		case move.CreatePV:
			v.PVs[a.Index] = move.New
		case move.DropSource:
			v.Source = nil
		case move.Finish, move.ChooseAgain:
			v.Record = nil
		}
		actions = append(actions, text)
	}
	return actions
}

func TestWhenAMoveHasCaughtUp(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		round, sent, before int64
		want                bool
	}{
		"a small volume":         {1, 5 * mib, 0, true},
		"the first large round":  {1, 900 * mib, 0, false},
		"it is getting less":     {3, 100 * mib, 300 * mib, false},
		"the writer keeps pace":  {3, 290 * mib, 300 * mib, true},
		"it has gone on so long": {8, 100 * mib, 300 * mib, true},
	} {
		if got := move.CaughtUp(c.round, c.sent, c.before); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if move.Pause(time.Second) != 30*time.Second || move.Pause(time.Minute) != 10*time.Minute {
		t.Error("a move that waits copies for more than a tenth of the time")
	}
}
