package kube_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
)

func TestAWatchSeesEachSpecAndThenTheDeletion(t *testing.T) {
	n := booted.New(t)
	var seen []string
	steps := []func(){func() { n.Cluster.Record.Spec.Pool = "db" }, func() { n.Cluster.Record = nil }, func() { n.Cluster.IsDown = true }}
	err := kube.Follow(t.Context(), n.Machine().Cluster, kube.NodeAccess(n.Root, n.Config.Cluster.Server), fakenode.Name,
		func(spec api.KilnNodeSpec) {
			n.Do(steps[len(seen)])
			seen = append(seen, spec.Pool)
		})
	if err != nil || !slices.Equal(seen, []string{"web", "db", ""}) {
		t.Errorf("it saw %q: %v", seen, err)
	}
}

func TestAWrongClockIsNamedToTheMinute(t *testing.T) {
	n := fakenode.NewVendor(t)
	now, err := kube.ServerTime(t.Context(), n.Machine().Cluster, n.Config.Cluster.Server)
	n.Must(err)
	right := kube.Skew(n.Clock, now)
	n.Clock.Advance(-time.Hour)
	if got := kube.Skew(n.Clock, now); right != "" || !strings.Contains(got, "60 minutes behind") {
		t.Errorf("got %q, and then %q", right, got)
	}
}
