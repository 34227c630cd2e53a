// Bench measures nodekiln beside its peers, prints a table, and writes out/bench.json.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// targets holds the most that each figure may be.
var targets = map[string]float64{
	"first_pod_ratio": 0.6, "first_pod_floor_ratio": 1.2, "reboot_ratio": 0.8, "join_ratio": 0.85, "join_dead_dns_ratio": 1.2,
	"build_cold_ratio": 0.5, "build_warm_ratio": 0.12, "upload_ratio": 0.1,
	"patch_ratio": 1.3, "package_patch_bytes_ratio": 0.02, "agent_mb": 36, "agent_private_mb": 12, "idle_writes": 0,
	"label_5000_ratio": 1.5, "rollout_5000_ratio": 1.5, "rollout_growth": 12, "controller_rss_mb": 250,
}

// suites each set up one lab, and measure in it what is wanted of their keys.
var suites = []struct {
	keys []string
	run  func(*bench)
}{
	{[]string{"agent_mb", "image_mb"}, sizes},
	{[]string{"build_cold_ratio", "build_warm_ratio"}, builds},
	{[]string{"upload_ratio"}, upload},
	{[]string{"join_ratio", "join_dead_dns_ratio"}, joins},
	{[]string{"patch_ratio", "agent_private_mb", "idle_writes"}, fleet},
	{[]string{"package_patch_bytes_ratio"}, packagePatch},
	{[]string{"label_5000_ratio", "rollout_5000_ratio", "rollout_growth", "controller_rss_mb"}, scale},
	{[]string{"first_pod_s", "first_pod_ratio", "first_pod_floor_ratio", "reboot_s", "reboot_ratio"}, boots},
}

type figure struct {
	key    string
	value  float64
	detail string
}

type bench struct {
	lab.T

	filter  *regexp.Regexp
	rounds  int
	figures []figure
}

func main() {
	filter, rounds := flag.String("run", "", "measure the keys that match"), flag.Int("rounds", 3, "runs of each side")
	flag.Parse()
	b := &bench{rounds: *rounds}
	var err error
	if b.filter, err = regexp.Compile(*filter); err != nil || b.rounds < 1 {
		fmt.Fprintln(os.Stderr, "bench: RUN must be a regular expression, and ROUNDS 1 or more")
		os.Exit(exit.BadInput)
	}
	os.Exit(lab.Main(b.all))
}

func (b *bench) all() (code int) {
	for _, suite := range suites {
		if b.wants(suite.keys...) && !lab.Script(func(t lab.T) { b.T = t; suite.run(b) }) {
			code = exit.Failed
		}
	}
	if len(b.figures) == 0 && code == exit.Done {
		fmt.Fprintf(os.Stderr, "bench: RUN matches none of %v\n", slices.Sorted(maps.Keys(targets)))
		return exit.BadInput
	}
	if !lab.Script(b.print) {
		return exit.Failed
	}
	return code
}

func (b *bench) wants(keys ...string) bool { return slices.ContainsFunc(keys, b.filter.MatchString) }

func (b *bench) record(key string, value float64, detail string) {
	if b.wants(key) {
		b.Logf("%s: %.3f (%s)", key, value, detail)
		b.figures = append(b.figures, figure{key, value, detail})
	}
}

// ratio records ours against a peer's time.
func (b *bench) ratio(key string, ours, theirs time.Duration, peer string) {
	b.record(key, ours.Seconds()/theirs.Seconds(), fmt.Sprintf("%.3g s against %.3g s for %s", ours.Seconds(), theirs.Seconds(), peer))
}

// alternate runs the sides in turn, and returns the median of each.
func (b *bench) alternate(rounds int, sides ...func() time.Duration) []time.Duration {
	times := make([][]time.Duration, len(sides))
	for range rounds {
		for i, side := range sides {
			times[i] = append(times[i], side())
		}
	}
	medians := make([]time.Duration, len(sides))
	for i := range sides {
		b.Logf("side %d: %v", i+1, times[i])
		medians[i] = median(times[i])
	}
	return medians
}

func median[V cmp.Ordered](values []V) V { return slices.Sorted(slices.Values(values))[len(values)/2] }

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

func (b *bench) print(t lab.T) {
	table, flat := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), map[string]json.Number{}
	fmt.Fprintln(table, "KEY\tFIGURE\tTARGET\tFROM")
	for _, f := range b.figures {
		shown, verdict := strconv.FormatFloat(f.value, 'f', 3, 64), ""
		if target, ok := targets[f.key]; ok {
			flat[f.key], verdict = json.Number(shown), fmt.Sprint(target)
			if f.value > target {
				verdict += " MISSED"
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", f.key, shown, verdict, f.detail)
	}
	lab.Must(t, table.Flush())
	text, err := json.MarshalIndent(flat, "", "  ")
	lab.Must(t, err)
	lab.WriteFile(t, lab.Repository(t, "out/bench.json"), string(text)+"\n")
}
