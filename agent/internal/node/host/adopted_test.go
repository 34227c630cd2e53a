package host

import (
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

func TestEachArgumentOfAnAdoptedUnitStaysOneWord(t *testing.T) {
	got := execStart(api.Kubelet, []string{"/usr/bin/kubelet", "$ARGS", "a b", "<5%", `"\`, ";", "x\nExecStartPre=y"})
	if want := "ExecStart=\nExecStart=/opt/nodekiln/current/kubelet " + `"$ARGS" "a b" "<5%%" "\"\\" ";" "x\nExecStartPre=y"` +
		"\n"; got != want {
		t.Errorf("got %s", got)
	}
}
