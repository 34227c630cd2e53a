//go:build lab

package publish

import (
	"encoding/json"
	"fmt"
	"os"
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

// module copies the examples, and returns a way to run OpenTofu in one of them.
func module(t *testing.T, name, variables string) func(args ...string) lab.Result {
	t.Helper()
	dir := filepath.Join(lab.Dir(t, "terraform"), name)
	lab.Run("cp", "--archive", lab.Repository(t, "examples/terraform")+"/.", filepath.Dir(dir)).Out(t)
	if name != "node" {
		lab.Run("cp", lab.Repository(t, "test/long/publish/testdata/"+name+".tftest.hcl"), dir).Out(t)
	}
	lab.WriteFile(t, dir+"/terraform.tfvars.json", "{"+poolVariables+", "+variables+"}")
	tofu := func(args ...string) lab.Result {
		cmd := lab.Command(lab.Tool("opentofu/env/bin/tofu"), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+dir, "AWS_EC2_METADATA_DISABLED=true", "TF_CLI_ARGS=-no-color")
		return lab.Finish(cmd)
	}
	tofu("init", "-plugin-dir", lab.Tool("opentofu/env/plugins")).Out(t)
	tofu("fmt", "-check", "-diff").Out(t)
	lab.Contains(t, tofu("validate").Out(t), "The configuration is valid.")
	return tofu
}

// plansPool hands a cloud's example what publish has printed.
func plansPool(t *testing.T, cloud, published string) {
	t.Helper()
	key := filepath.Join(lab.Dir(t, "key"), "id")
	lab.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Out(t)
	tofu := module(t, cloud,
		fmt.Sprintf(`"image": %s, "ssh_public_key": %q, "join": {"pool": "web", "server": "https://api.example", "caHash": "sha256:0",
			"token": "t"}`,
			published, lab.ReadFile(t, key+".pub")))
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
	tofu := module(t, "node", fmt.Sprintf(`"cloud": "aws", "pool_labels": {}, "pool_taints": [], "node_config": %q, "join": %s`,
		more, c.Nodekiln("token", "create", "--pool", "web", "-o", "json").Out(t)))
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
