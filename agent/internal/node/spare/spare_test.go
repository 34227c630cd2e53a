package spare

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestOnlyAProgramAsItWasUnpackedIsKeptOrPutBack(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	set := store.Set{
		Components: map[api.ComponentName]api.Release{
			api.Runc: {SHA256: fetch.Sum([]byte("runc"))}, api.Kubelet: {SHA256: fetch.Sum([]byte("kubelet"))}, api.CNI: {SHA256: "c"},
		},
	}
	runc, kubelet, plugin := set.Dir(api.Runc)+"/runc", set.Dir(api.Kubelet)+"/kubelet", set.Dir(api.CNI)+"/bridge"
	write := func(name, text string) error { return m.Quiet().WriteFile(name, []byte(text), 0o755) }
	// The plugins have no recorded digests, as on a disk from an earlier builder.
	err := errors.Join(write(runc, "runc"), write(kubelet, "changed too early"), write(plugin, "bridge"), write(dir+"/stale", ""),
		Keep(m, set), write(runc, "evil"), os.Remove(m.Path(plugin)))
	warnings, errRestore := Restore(m, set)
	if err := errors.Join(err, errRestore); err != nil {
		t.Fatal(err)
	}
	copies, _ := os.ReadDir(m.Path(dir))
	if !slices.Equal(m.Changes, []string{"wrote " + plugin, "wrote " + runc}) || len(warnings) != 1 ||
		!strings.HasPrefix(warnings[0], kubelet) || len(copies) != 2 {
		t.Errorf("got %q, %q and the copies %v", m.Changes, warnings, copies)
	}

	if err := errors.Join(write(dir+"/"+fetch.Sum([]byte("runc")), "evil"), write(runc, "worse")); err != nil {
		t.Fatal(err)
	}
	if warnings, err := Restore(m, set); err != nil || len(warnings) != 2 || len(m.Changes) != 2 {
		t.Errorf("with a damaged copy: %q, %q, %v", m.Changes, warnings, err)
	}
}

func TestAProgramIsUntouchedUntilItIsWrittenOrRemoved(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	set := store.Set{Components: map[api.ComponentName]api.Release{api.Runc: {SHA256: fetch.Sum([]byte("runc"))}}}
	runc := set.Dir(api.Runc) + "/runc"
	if err := m.WriteFile(runc, []byte("runc"), 0o755); err != nil || Untouched(m, set) {
		t.Fatalf("%v, or it counts as untouched with no copy", err)
	}
	if err := Keep(m, set); err != nil || !Untouched(m, set) {
		t.Fatalf("%v, or it counts as touched once it is copied", err)
	}
	time.Sleep(20 * time.Millisecond) // the kernel's clock for files is coarse
	if err := errors.Join(os.WriteFile(m.Path(runc), []byte("evil"), 0o755),
		os.Chtimes(m.Path(runc), time.Unix(1, 0), time.Unix(1, 0))); err != nil ||
		Untouched(m, set) {
		t.Fatalf("%v, or a write with an old date does not show", err)
	}
	if err := os.Remove(m.Path(runc)); err != nil || Untouched(m, set) {
		t.Fatalf("%v, or its loss does not show", err)
	}
}
