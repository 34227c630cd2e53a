//go:build lab

package clusters

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const groupVariables = `"name": "web", "cluster_name": "prod", "subnet_ids": ["subnet-0a"], "image": {"images": {"eu-west-1": "ami-0123"}},
	"labels": {"team.example/cost_centre": "1.10"}, "taints": [{"key": "dedicated", "value": "no", "effect": "NoSchedule"}],
	"node_config": "pool: web"`

var plannedUserData = regexp.MustCompile(`user_data += "([^"]+)"`)

func TestEKSNodeFromEachTerraformExample(t *testing.T) {
	e := lab.NewEKS(t)
	test := strings.NewReplacer(`"SERVER"`, `"`+e.Join.Server+`"`, `"CA"`, `"`+base64.StdEncoding.EncodeToString([]byte(e.CA(t)))+`"`).
		Replace(lab.ReadFile(t, "testdata/eks.tftest.hcl"))
	for i, c := range []struct {
		module, resource string
		hasProfile       bool
	}{{"self-managed", "aws_eks_access_entry", true}, {"managed", "aws_eks_node_group", false}} {
		plan := lab.Terraform(t, "eks/"+c.module, groupVariables, test)("test", "-verbose").Out(t)
		lab.Contains(t, plan, "1 passed, 0 failed", c.resource, "ami-0123")
		encoded := plannedUserData.FindStringSubmatch(plan)
		if encoded == nil || strings.Contains(plan, "iam_instance_profile {") != c.hasProfile {
			t.Fatalf("%s plans:\n%s", c.module, plan)
		}
		userData, err := base64.StdEncoding.DecodeString(encoded[1])
		lab.Must(t, err)
		node := launch(t, e, lab.Example(t).Disk(),
			&fakecloud.Instance{ID: fmt.Sprint("i-0e00000", i), Type: "t3.medium", Role: lab.EKSRole, UserData: string(userData)})
		got := awaitNode(t, e.Cluster, node.Name)
		if got.Labels["team.example/cost_centre"] != "1.10" || !lab.HasTaint(got, "dedicated") || !lab.HasTaint(got, api.StartingTaint) {
			t.Errorf("%s gives %v and %v", c.module, got.Labels, got.Spec.Taints)
		}
	}
}
