package userdata

import (
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
)

func TestTheNodeReadsWhatTheUserWrote(t *testing.T) {
	written, err := api.Parse("node.yaml", strings.NewReader(`
apiVersion: nodekiln.dev/v1
kind: NodeConfig
cluster: {server: https://api.example, token: 012345.0123456789012345, caHash: `+strings.Repeat("a", 64)+`}
labels: {version: 1.10, nothing: "null", empty: ""}
taints: [a=0x10:NoSchedule]
kubelet: {readOnlyPort: 0, failSwapOn: false, providerID: "~"}
containerd:
  config: "# {{ jinja }} $(shell)  \ntemp = '''\n---\n'''\nroot = \"/d\u00e4ta\"\r\n\tstate = '/s'\n"
`))
	if err != nil {
		t.Fatal(err)
	}
	config, _ := written[0].Object.(*api.NodeConfig)
	text, err := CloudInit(config)
	var parsed cloudConfig
	if err != nil || !strings.HasPrefix(string(text), "#cloud-config\n") || yaml.UnmarshalStrict(text, &parsed) != nil || parsed.WriteFiles[0].Permissions != "0600" {
		t.Fatalf("%v:\n%s", err, text)
	}
	read, err := api.Parse("node.yaml", strings.NewReader(parsed.WriteFiles[0].Content))
	if err != nil || !reflect.DeepEqual(read[0].Object, config) {
		t.Errorf("%v:\n%s", err, text)
	}
}
