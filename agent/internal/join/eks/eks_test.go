package eks_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/join/eks"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

const flagsFile = "/var/lib/kubelet/kubeadm-flags.env"

func TestTheKubeletGetsWhatNodeadmWouldGiveIt(t *testing.T) {
	for name, c := range map[string]struct {
		edit          func(*fakenode.Node, *fakecloud.Instance)
		flags, config []string
	}{
		"by default": {
			func(*fakenode.Node, *fakecloud.Instance) {},
			[]string{"--hostname-override=ip-10-0-0-7.eu-west-1.compute.internal", "--cloud-provider=external"},
			[]string{"- 10.100.0.10", "memory: 442Mi", "maxPods: 17", "providerID: aws:///eu-west-1b/i-0abc", "serverTLSBootstrap: true"},
		},
		"only the first card counts": {
			func(_ *fakenode.Node, i *fakecloud.Instance) { i.Type = "p4d.24xlarge" },
			[]string{"--node-ip=10.0.0.7"}, []string{"maxPods: 737"},
		},
		"IPv6": {
			func(_ *fakenode.Node, i *fakecloud.Instance) {
				i.IPv6, i.UserData = "2001:db8::7\n2001:db8::8", strings.Replace(i.UserData, "10.100.0.0/16", `"fd00:1::/108"`, 1)
			},
			[]string{"--node-ip=2001:db8::7"}, []string{"- fd00:1::a"},
		},
		"named by its id": {
			func(n *fakenode.Node, i *fakecloud.Instance) {
				i.UserData, n.Cluster.RoleIsUser = n.Nodeadm("featureGates: {InstanceIdNodeName: true}"), "system:node:"+i.ID
				i.Denied = []string{"ec2:DescribeInstances"}
			},
			[]string{"--hostname-override=i-0abc"}, nil,
		},
		"labels and taints at registration": {
			func(n *fakenode.Node, i *fakecloud.Instance) {
				i.UserData, n.Config.Pool = n.Nodeadm("kubelet: {flags: [--node-labels=a=b, '--register-with-taints=c:NoExecute']}"), "web"
			},
			[]string{"--node-labels=a=b"}, []string{"key: c", api.StartingTaint},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := booted.New(t, func(n *fakenode.Node) {
				instance, _ := n.OnEKS()
				c.edit(n, instance)
			})
			fakenode.Contains(t, n.Read(flagsFile), c.flags...)
			fakenode.Contains(t, n.Read(fakenode.KubeletConfig), c.config...)
			fakenode.Contains(t, n.Read(kube.KubeconfigFile), "- credential", "/opt/nodekiln/current/nodekiln-agent")
			if len(n.Cluster.Requests) > 0 || n.Has(kube.CredentialFile) {
				t.Error("it has asked for a certificate")
			}
		})
	}
}

func TestAMachineThatCannotJoinSaysWhy(t *testing.T) {
	for want, edit := range map[string]func(*fakenode.Node, *fakecloud.Instance){
		"refuses the role workers":            func(n *fakenode.Node, _ *fakecloud.Instance) { n.Cluster.RoleIsUser = "" },
		"takes the role workers for admin":    func(n *fakenode.Node, _ *fakecloud.Instance) { n.Cluster.RoleIsUser = "admin" },
		"has no IAM role":                     func(_ *fakenode.Node, i *fakecloud.Instance) { i.Role = "" },
		"z9.nano answers InvalidInstanceType": func(_ *fakenode.Node, i *fakecloud.Instance) { i.Type = "z9.nano" },
		"a VPC endpoint to EC2":               func(n *fakenode.Node, _ *fakecloud.Instance) { n.Network.Close("ec2.test:80") },
		"may not call ec2:DescribeInstanceTypes": func(_ *fakenode.Node, i *fakecloud.Instance) {
			i.Denied = []string{"ec2:DescribeInstanceTypes"}
		},
		"ipv6s holds no address": func(_ *fakenode.Node, i *fakecloud.Instance) {
			i.UserData = strings.Replace(i.UserData, "10.100.0.0/16", `"fd00:1::/108"`, 1)
		},
	} {
		n := fakenode.New(t)
		instance, _ := n.OnEKS()
		edit(n, instance)
		_, err := booted.Up(t, n)
		fakenode.Contains(t, fmt.Sprint(err), want)
		if n.Running("kubelet.service") != "" {
			t.Errorf("%s: the kubelet runs", want)
		}
	}
}

func TestARebootAsksEC2OnlyForAnotherType(t *testing.T) {
	n := fakenode.New(t)
	instance, aws := n.OnEKS()
	up := func() {
		n.Reboot()
		_, err := booted.Up(t, n)
		n.Must(err)
	}
	up()
	aws.Do(func() { clear(aws.Calls) })
	if up(); len(aws.Calls) > 0 {
		t.Errorf("it has called %v", aws.Calls)
	}
	instance.Type = "m5.large"
	up()
	n.Network.Close(fakenode.MetadataAddress)
	up()
	fakenode.Contains(t, n.Read(fakenode.KubeletConfig), "maxPods: 29")
}

func TestATokenServesOneClusterAndEndsBeforeItsKeys(t *testing.T) {
	for keysLast, want := range map[time.Duration]time.Duration{6 * time.Hour: 14 * time.Minute, 5 * time.Minute: 4 * time.Minute} {
		n := fakenode.NewVendor(t)
		instance, aws := n.OnEKS()
		instance.KeysLast, n.Config.Cluster.EKS.Name = keysLast, "prod"
		var (
			out        bytes.Buffer
			credential clientauth.ExecCredential
		)
		n.Must(eks.PrintCredential(t.Context(), n.Machine(), n.Config, &out), json.Unmarshal(out.Bytes(), &credential))
		if lasts := credential.Status.ExpirationTimestamp.Sub(n.Clock.Now()); lasts < want-2*time.Second || lasts > want+time.Minute/2 {
			t.Errorf("with keys for %s, it lasts %s", keysLast, lasts)
		}
		url, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(credential.Status.Token, "k8s-aws-v1."))
		n.Must(err)
		for cluster, code := range map[string]int{"prod": http.StatusOK, "other": http.StatusForbidden} {
			request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodGet, string(url), nil), httptest.NewRecorder()
			request.Header.Set("X-K8s-Aws-Id", cluster)
			if aws.ServeHTTP(answer, request); answer.Code != code {
				t.Errorf("for %s, STS answers %s", cluster, answer.Body)
			}
		}
	}
}
