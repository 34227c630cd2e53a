package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
	"rules": [{"level": "Metadata"}]}`

func fleet(b *bench) {
	dir := lab.Dir(b, "audit")
	c := lab.Plane{
		APIServerFlags: []string{"--audit-policy-file", lab.WriteFile(b, dir+"/policy", auditPolicy), "--audit-log-path", dir + "/log"},
	}.Start(b)
	c.InstallController(b)
	startController(b, c)
	f := lab.NewFleet(b, c, lab.Unpatched)
	if b.wants("agent_private_mb", "idle_writes") {
		idle(b, f, dir+"/log")
	}
	if !b.wants("patch_ratio") {
		return
	}
	f.KeepBusy(b)
	// All three nodes switch in each rollout, so it gives three times.
	var patches, restarts []time.Duration
	for round := range b.rounds {
		for _, node := range f.Nodes {
			gap := watchCRI(b, node)
			node.Sh("sleep 0.5; systemctl restart containerd").Out(b)
			restarts = append(restarts, gap())
		}
		var gaps []func() time.Duration
		for _, node := range f.Nodes {
			gaps = append(gaps, watchCRI(b, node))
		}
		part := []lab.Part{lab.Patched, lab.Unpatched}[round%2]
		f.Start(b, part)
		f.Wait().Out(b)
		for _, gap := range gaps {
			patches = append(patches, gap())
		}
		if running := f.Each(b, lab.Daemon); strings.Count(running, part.Version) != len(f.Nodes) {
			b.Fatalf("the nodes run %s", running)
		}
	}
	b.Logf("patches: %v\nrestarts: %v", patches, restarts)
	b.ratio("patch_ratio", median(patches), median(restarts), "a bare restart")
}

// watchCRI asks every 10 ms. Its result stops that, and sums the times from an answer to the next that had a failure between them.
func watchCRI(t lab.T, node *lab.Container) func() time.Duration {
	const pace = 10 * time.Millisecond
	conn, err := grpc.NewClient("passthrough:///containerd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: pace, MaxDelay: pace, Multiplier: 1}, MinConnectTimeout: time.Second,
		}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", node.Live("/run/containerd/containerd.sock"))
		}))
	lab.Must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	total := make(chan time.Duration)
	go func() {
		defer conn.Close()
		var down time.Duration
		// A gap that has begun is followed to its end.
		for answered, failed := time.Now(), false; ctx.Err() == nil || failed && time.Since(answered) < time.Minute; time.Sleep(pace) {
			if _, err := cri.NewRuntimeServiceClient(conn).Version(context.Background(), &cri.VersionRequest{}); err != nil {
				failed = true
				continue
			} else if failed {
				down += time.Since(answered)
			}
			answered, failed = time.Now(), false
		}
		total <- down
	}()
	return func() time.Duration {
		stop()
		down := <-total
		if down == 0 {
			t.Fatalf("CRI on %s was never seen down", node.Name)
		}
		return down
	}
}

// idle measures a minute in which nothing happens, after the daemons' first rounds.
func idle(b *bench, f *lab.Fleet, auditLog string) {
	time.Sleep(30 * time.Second)
	before := lab.ReadFile(b, auditLog)
	time.Sleep(time.Minute)
	joining, _ := requests(b, before)
	writes, reads := requests(b, lab.ReadFile(b, auditLog)[strings.LastIndex(before, "\n")+1:])
	if len(joining) == 0 {
		b.Fatalf("the audit log shows none of our writes, not even those of the joins")
	}
	b.record("idle_writes", float64(len(writes)),
		fmt.Sprintf("%v and %d reads, by %d agents and the controller", writes, reads, len(f.Nodes)))
	var resident, own []float64
	for _, node := range f.Nodes {
		status := node.Sh("cat /proc/$(systemctl show --value -p MainPID nodekiln-agent)/status").Out(b)
		resident, own = append(resident, memory(b, status, "VmRSS")), append(own, memory(b, status, "RssAnon"))
	}
	b.record("agent_private_mb", median(own), fmt.Sprintf("%.1f MB are resident with the pages of its program", median(resident)))
}

// requests reads ours from an audit log, but for those on the leader's Lease.
func requests(t lab.T, log string) (writes []string, reads int) {
	for line := range strings.Lines(log[:strings.LastIndex(log, "\n")+1]) {
		var event struct{ Verb, UserAgent, RequestURI string }
		lab.Must(t, json.Unmarshal([]byte(line), &event))
		switch {
		case !strings.HasPrefix(event.UserAgent, "nodekiln-"), strings.Contains(event.RequestURI, "/leases/nodekiln-controller"):
		case event.Verb == "get" || event.Verb == "list" || event.Verb == "watch":
			reads++
		default:
			writes = append(writes, event.Verb+" "+event.RequestURI)
		}
	}
	return writes, reads
}

// memory reads a line of /proc/PID/status, in MB.
func memory(t lab.T, status, field string) float64 {
	found := regexp.MustCompile(field + `:\s+(\d+) kB`).FindStringSubmatch(status)
	if found == nil {
		t.Fatalf("there is no %s in:\n%s", field, status)
	}
	kib, err := strconv.ParseFloat(found[1], 64)
	lab.Must(t, err)
	return kib * 1024 / mb
}
