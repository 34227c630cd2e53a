//go:build lab

package publish

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config/v3_4"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const poolVariables = `"cluster_name": "1st", "labels": {"team.example/cost_centre": "1.10"}, "taints": [{"key": "dedicated",
	"value": "no", "effect": "NoSchedule"}]`

// plansPool hands a cloud's example what publish has printed.
func plansPool(t *testing.T, cloud, published string) {
	t.Helper()
	key := filepath.Join(lab.Dir(t, "key"), "id")
	lab.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Out(t)
	variables := fmt.Sprintf(`%s, "image": %s, "ssh_public_key": %q,
		"join": {"pool": "web", "server": "https://api.example", "caHash": "sha256:0", "token": "t"}`,
		poolVariables, published, lab.ReadFile(t, key+".pub"))
	tofu := lab.Terraform(t, cloud, variables, lab.ReadFile(t, "testdata/"+cloud+".tftest.hcl"))
	lab.Contains(t, tofu("test").Out(t), " passed, 0 failed")
	if cloud == "azure" {
		// A mock reads no features, but validate has held their names against the real provider.
		lab.Contains(t, lab.ReadFile(t, lab.Repository(t, "examples/terraform/azure/main.tf")), "reimage_on_manual_upgrade    = false",
			"roll_instances_when_required = false")
	}
}

func TestCloudJoinByTheExamplesUserData(t *testing.T) {
	c, clouds := lab.NewCluster(t), lab.StartClouds(t)
	c.InstallController(t)
	c.RunController(t)
	instance := &fakecloud.Instance{ID: "i-0aaa", Zone: "eu-west-1a", Type: "t3.medium", Address: "10.0.0.7"}
	more, err := json.Marshal(clouds.Launch(t, instance).Config(api.Cluster{DNS: []string{"10.0.0.10"}}, ""))
	lab.Must(t, err)
	tofu := lab.Terraform(t, "node", fmt.Sprintf(`%s, "cloud": "aws", "pool_labels": {}, "pool_taints": [], "node_config": %q, "join": %s`,
		poolVariables, more, c.Nodekiln("token", "create", "--pool", "web", "-o", "json").Out(t)), "")
	userData := func(format string) string {
		tofu("apply", "-auto-approve", "-var", "format="+format).Out(t)
		return tofu("output", "-raw", "user_data").Out(t)
	}
	if _, report, err := ignition.Parse([]byte(userData("ignition"))); err != nil || len(report.Entries) > 0 {
		t.Errorf("Ignition says %v: %s", err, report)
	}
	node := lab.NewContainer(t, lab.Example(t).Disk(), "from-terraform", lab.WithUserData(t, userData("cloud-init")))
	got := c.AwaitReady(t, instance.Name())
	if got.Labels["team.example/cost_centre"] != "1.10" || got.Labels[corev1.LabelTopologyZone] != "eu-west-1a" ||
		!strings.Contains(fmt.Sprint(got.Spec.Taints), "dedicated no NoSchedule") {
		t.Errorf("got %v and %v", got.Labels, got.Spec.Taints)
	}
	// This pool lists no members, so no one would approve a serving certificate.
	lab.Contains(t, node.Sh("stat -c %a /etc/nodekiln/node.yaml; cat /var/lib/kubelet/config.yaml; "+
		"! grep serverTLS /var/lib/kubelet/config.yaml").Out(t), "600", "10.0.0.10")
}
