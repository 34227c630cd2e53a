package selfcheck

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
)

func TestTheFirstCheckThatFailsIsTheLast(t *testing.T) {
	const port = "/dev/virtio-ports/" + checks.SelfCheckPort
	for fault, want := range map[fakenode.Fault]string{"": "", fakenode.StartsNoContainer: "sandbox: starting a container"} {
		n := fakenode.New(t)
		var root unix.Stat_t
		n.Must(unix.Stat(n.Root, &root))
		partition := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(root.Dev), unix.Minor(root.Dev))
		n.Write(partition+"/start", "0")
		n.Write(partition+"/size", "1")
		n.Write(partition+"/partition", "1")
		n.Write(partition+"/../size", "1")
		n.WriteProgram(n.Current().Dir(api.Runc)+"/runc", "runc 1.4.0 "+string(fault))
		n.Write(port, "")
		var result checks.DiskResult
		n.Must(Run(t.Context(), n.Machine()))
		n.Must(json.Unmarshal([]byte(n.Read(port)), &result))
		if last := result.Checks[len(result.Checks)-1]; last.Name != "sandbox" || result.OK != (want == "") ||
			!strings.HasPrefix(result.Faults(), want) {
			t.Errorf("got %+v", result)
		}
	}
}
