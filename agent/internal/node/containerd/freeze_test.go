package containerd

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func writeTree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		file := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestFreezerFindsOnlyTheGivenPods(t *testing.T) {
	const bestEffort = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-"
	for name, c := range map[string]struct {
		tree map[string]string
		want []string
	}{
		"v2, with the systemd driver": {
			tree: map[string]string{
				"cgroup.controllers":                                                 "",
				"kubepods.slice/cgroup.freeze":                                       "0\n",
				"kubepods.slice/kubepods-podaa_1.slice/cgroup.freeze":                "0\n",
				bestEffort + "podbb_2.slice/cgroup.freeze":                           "0\n",
				bestEffort + "podbb_2.slice/kubepods-podaa_1.slice/cgroup.freeze":    "0\n", // a cluster inside a pod
				bestEffort + "podcc_3.slice/cgroup.freeze":                           "1\n", // someone else's freeze
				bestEffort + "pod0123456789abcdef0123456789abcd.slice/cgroup.freeze": "0\n", // a static pod
			},
			want: []string{bestEffort + "podbb_2.slice/cgroup.freeze", "kubepods.slice/kubepods-podaa_1.slice/cgroup.freeze"},
		},
		"v1, with the cgroupfs driver": {
			tree: map[string]string{
				"freezer/kubepods/burstable/podaa-1/freezer.state": "THAWED\n", "cpu/kubepods/burstable/podaa-1/freezer.state": "THAWED\n",
			},
			want: []string{"freezer/kubepods/burstable/podaa-1/freezer.state"},
		},
	} {
		root := writeTree(t, c.tree)
		got := findFreezer(root).files(map[string]bool{"aa-1": true, "bb-2": true, "cc-3": true})
		if !slices.EqualFunc(got, c.want, func(a, b string) bool { return a == filepath.Join(root, b) }) {
			t.Errorf("%s: it finds %v", name, got)
		}
	}
}

func TestOnlyWhatIsSeenOnTheNewShimIsDropped(t *testing.T) {
	proc := writeTree(t, map[string]string{
		"1/cmdline": "shim\x00-id\x00new\x00", "2/cmdline": "shim\x00-id\x00old\x00", "3/cmdline": "shim\x00-id\x00gvisor\x00",
		"4/cmdline": "ctr\x00-id\x00tool\x00",
	})
	next := store.ComponentDir(api.Containerd, "next")
	got := onShimsOf(map[string]string{
		proc + "/1": next + "/" + shimProgram,
		proc + "/2": store.ComponentDir(api.Containerd, "former") + "/" + shimProgram,
		proc + "/3": "/usr/local/bin/containerd-shim-runsc-v1",
		proc + "/4": next + "/ctr",
		proc + "/5": next + "/" + shimProgram, // it has just ended
	}, "next")
	if !maps.Equal(got, map[string]bool{"new": true}) || len(onShimsOf(nil, "next")) > 0 {
		t.Errorf("it drops %v", got)
	}
}
