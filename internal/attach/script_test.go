package attach_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/attach"
)

// TestScripts runs the files in testdata. Each line is an event, followed by all
// the actions that it must bring, each after "> ". The events are:
//
//	max-wait DURATION             start a new machine; the first has 6m
//	restart                       the same, with the wait unchanged
//	volume NAME [multi] [timer|stock]
//	node NAME [ready] [tainted] [deleted]
//	pod NAMESPACE/NAME NODE [VOLUME...] [grace=DURATION]
//	use|free|doubt|disown VOLUME NODE
//	found VOLUME NODE uncertain|confirmed|revoked
//	start
//	ok|in-use|fail VERB VOLUME NODE [PROBLEM]    answer the last such call
//	wait DURATION
//	notices                       from here on, expect what pods are told too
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
			s := &script{
				now:     time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
				maxWait: 6 * time.Minute,
				volumes: map[string]attach.Volume{},
				calls:   map[string]attach.Call{},
			}
			s.run([]string{"restart"})
			for i, line := range strings.Split(string(text)+"\nnotices", "\n") {
				want, expects := strings.CutPrefix(line, "> ")
				switch {
				case line == "" || line[0] == '#':
				case expects && len(s.got) > 0 && s.got[0] == want:
					s.got = s.got[1:]
				case expects || len(s.got) > 0:
					t.Fatalf("%s:%d: before %q the machine's actions are %q", file, i+1, line, s.got)
				default:
					s.run(strings.Fields(line))
				}
			}
		})
	}
}

type script struct {
	m       *attach.Machine
	now     time.Time
	maxWait time.Duration
	volumes map[string]attach.Volume
	calls   map[string]attach.Call
	notices bool
	got     []string
}

func duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		panic(err)
	}
	return d
}

func (s *script) volume(name string) attach.Volume {
	v := s.volumes[name]
	v.ID, v.Name = attach.VolumeID(name), name
	return v
}

func (s *script) run(w []string) {
	has := func(word string) bool { return slices.Contains(w, word) }
	key := func() attach.Key { return attach.Key{Volume: attach.VolumeID(w[1]), Node: attach.NodeName(w[2])} }
	switch w[0] {
	case "max-wait":
		s.maxWait = duration(w[1])
		fallthrough
	case "restart":
		s.m = attach.New(s.maxWait)
	case "notices":
		s.notices = true
	case "volume":
		s.volumes[w[1]] = attach.Volume{
			Multi:   has("multi"),
			Forcing: map[string]attach.Forcing{"timer": attach.ByTimer, "stock": attach.AsStock}[w[len(w)-1]],
		}
	case "node":
		s.step(attach.Node{
			Name:         attach.NodeName(w[1]),
			Ready:        has("ready"),
			OutOfService: has("tainted"),
			Deleted:      has("deleted"),
		})
	case "pod":
		pod := attach.Pod{ID: attach.PodID(w[1]), Node: attach.NodeName(w[2])}
		pod.Namespace, pod.Name, _ = strings.Cut(w[1], "/")
		for _, word := range w[3:] {
			if grace, ok := strings.CutPrefix(word, "grace="); ok {
				pod.GraceEnds = s.now.Add(duration(grace))
			} else {
				pod.Volumes = append(pod.Volumes, s.volume(word))
			}
		}
		s.step(pod)
	case "use", "free":
		s.step(attach.Use{Key: key(), InUse: w[0] == "use"})
	case "doubt":
		s.step(attach.Doubt{Key: key()})
	case "disown":
		s.step(attach.Disown{Key: key()})
	case "found":
		findings := map[string]attach.Finding{"confirmed": attach.Confirmed, "revoked": attach.Revoked}
		s.step(attach.Found{Volume: s.volume(w[1]), Node: key().Node, Finding: findings[w[3]]})
	case "start":
		s.step(attach.Start{})
	case "ok", "in-use", "fail":
		call, made := s.calls[strings.Join(w[1:4], " ")]
		if !made {
			panic(fmt.Sprint("there was no call ", w[1:4]))
		}
		s.step(attach.Finished{Call: call, InUse: w[0] == "in-use", Problem: strings.Join(w[4:], " ")})
	case "wait": // Tick only when the machine asks, so that a timer that it forgot to set fails the test.
		until := s.now.Add(duration(w[1]))
		for next := s.m.Next(); !next.IsZero() && !next.After(until); next = s.m.Next() {
			s.now = next
			s.step(attach.Tick{})
		}
		s.now = until
	default:
		panic("unknown event " + w[0])
	}
}

func (s *script) step(e attach.Event) {
	for _, action := range s.m.Step(s.now, e) {
		switch a := action.(type) {
		case attach.Call:
			text := fmt.Sprint(a.Verb, " ", a.Volume, " ", a.Node)
			s.calls[text], s.got = a, append(s.got, strings.TrimSpace(text+" "+string(a.Cause)))
		case attach.Notice:
			if s.notices {
				s.got = append(s.got, string(a.Pod.ID)+": "+a.Text)
			}
		}
	}
}

// BenchmarkMove shows that an event's cost does not grow with the cluster.
func BenchmarkMove(b *testing.B) {
	for _, size := range []int{100, 100_000} {
		b.Run(fmt.Sprint(size, " volumes"), func(b *testing.B) {
			m, now := attach.New(time.Minute), time.Unix(1, 0)
			var step func(attach.Event)
			step = func(e attach.Event) {
				for _, action := range m.Step(now, e) {
					if call, ok := action.(attach.Call); ok {
						step(attach.Finished{Call: call})
					}
				}
			}
			place := func(volume, node int) {
				id := fmt.Sprint(volume)
				step(attach.Pod{
					ID:      attach.PodID(id),
					Node:    attach.NodeName(fmt.Sprint(node % (size / 20))),
					Volumes: []attach.Volume{{ID: attach.VolumeID(id)}},
				})
			}
			step(attach.Start{})
			for i := range size {
				place(i, i)
			}
			for i := 1; b.Loop(); i++ {
				place(0, i)
			}
		})
	}
}
