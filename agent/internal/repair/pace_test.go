package repair

import (
	"slices"
	"testing"
	"time"
)

// restarts checks one service every 10 seconds for some minutes, and lists the minutes in which it was restarted.
func restarts(minutes int, healthy func(minute int) bool) (at []int) {
	var p healthHistory
	for start, second := time.Now(), 0; second < 60*minutes; second += 10 {
		if p.shouldRestart(start.Add(time.Duration(second)*time.Second), 1, healthy(second/60)) {
			at = append(at, second/60)
		}
	}
	return at
}

func TestAHungServiceIsRestartedEverMoreRarely(t *testing.T) {
	for name, c := range map[string]struct {
		healthy func(int) bool
		want    []int
	}{
		"healthy":        {func(int) bool { return true }, nil},
		"hung for good":  {func(m int) bool { return m == 0 }, []int{1, 2, 4, 8, 16, 32, 48}},
		"slow to start":  {func(m int) bool { return m >= 4 }, nil},
		"never started":  {func(m int) bool { return m >= 6 }, []int{5}},
		"hung, long ago": {func(m int) bool { return m == 0 || m > 4 && m < 50 || m > 52 }, []int{1, 2, 4, 50, 51}},
	} {
		if got := restarts(60, c.healthy); !slices.Equal(got, c.want) {
			t.Errorf("%s: restarted in the minutes %v, want %v", name, got, c.want)
		}
	}
}

func TestAServiceThatExitsIsLeftToSystemd(t *testing.T) {
	var p healthHistory
	for i := range 1000 {
		if p.shouldRestart(time.Unix(int64(10*i), 0), uint32(i%2*i), false) {
			t.Fatal("it was restarted")
		}
	}
}
