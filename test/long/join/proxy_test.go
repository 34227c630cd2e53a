//go:build lab

package join

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestStockImageJoinsBehindAProxyFromABadMirror(t *testing.T) {
	t.Parallel() // it waits out a stall
	const origin, text = "https://files.example", "# {{ v1.local_hostname }} $HOME %n\n"
	c, s := lab.NewCluster(t), lab.NewStock(t)
	// Only the proxy leads to the origin, so the builder gets the files into its cache first.
	lab.UserData(t, s.Project, s.Config(c.Join), s.Flags...)
	s.Project.Edit(t, func(image *api.Image) {
		for name, pin := range image.Components {
			_, file, _ := strings.Cut(pin.URL, "/parts/")
			image.Components[name] = api.Component{
				Version: pin.Version, URL: origin + "/parts/" + file, SHA256: api.Digests{api.AMD64: lab.Part{File: file}.Digest(t)},
			}
		}
	})
	registry, err := url.Parse(s.Mirror())
	lab.Must(t, err)
	var mended, stalled, truncated atomic.Bool
	proxy := lab.NewProxy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); {
		case r.Host == "registry.example":
			httputil.NewSingleHostReverseProxy(registry).ServeHTTP(w, r)
		case name == "runc" && !mended.Load():
			fmt.Fprint(w, "another file")
		case name == "kubelet" && !mended.Load(), name == "kubelet" && !stalled.Swap(true):
			<-r.Context().Done()
		case name == "runc" && !truncated.Swap(true):
			w.Header().Set("Content-Length", "9999")
			fmt.Fprint(w, "a start")
		default:
			http.FileServer(http.Dir(filepath.Dir(lab.Programs()))).ServeHTTP(w, r)
		}
	}), "files.example", "registry.example")

	config := s.Config(c.Join)
	config.Proxy, config.Containerd.Mirrors = proxy.Settings, map[string][]string{path.Dir(s.Image): {"https://registry.example"}}
	config.Containerd.Config += text +
		"[plugins.'io.containerd.cri.v1.images'.registry.configs.'private.example'.auth]\npassword = 'registry-s3cr'\n"
	own := lab.WriteFile(t, s.Project.Path("own"), "## template: jinja\n#!/bin/sh\necho {{ v1.local_hostname }} >/run/rendered\n")
	data := lab.UserData(t, s.Project, config, "--stock", "image.yaml", "--agent-url", origin+"/bin/nodekiln-agent", "--merge", own)
	node := lab.NewContainer(t, lab.VendorImage(t), "behind", lab.WithUserData(t, data))

	lab.AwaitOutput(t, node, "systemctl is-failed nodekiln-install; journalctl -u nodekiln-install", "failed\n", "not the pinned",
		"then run `systemctl restart nodekiln-install`")
	mended.Store(true)
	node.Sh("systemctl restart nodekiln-install").Out(t)
	lab.AwaitUp(t, node)
	c.RunPod(t, "first", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = s.Image })
	if asked := fmt.Sprint(proxy.Asked()); asked != "[files.example:443 registry.example:443]" || !stalled.Load() || !truncated.Load() {
		t.Errorf("the proxy was asked for %s", asked)
	}
	lab.Contains(t, node.Sh(`cat /run/rendered /etc/nodekiln/node.yaml; tr '\0' '\n' </proc/$(pidof kubelet)/environ`).Out(t),
		"behind\n", text, "HTTPS_PROXY="+proxy.Settings.HTTPS+"\n", "169.254.169.254")

	shown := node.Sh(`journalctl -u 'nodekiln*' -u kubelet
		cat /proc/[0-9]*/cmdline /var/lib/nodekiln/* /proc/$(pgrep -nxf /workload)/environ || true; systemctl show containerd kubelet
		nodekiln-agent status; nodekiln-agent doctor --bundle /root/bundle.tgz; tar -xzOf /root/bundle.tgz`).Out(t) +
		c.Kubectl("get", "nodes,csr,events", "-o", "yaml").Out(t)
	lab.Contains(t, shown, "kind: NodeConfig", "token: [secret]", "containerd successfully booted", "chain prerouting")
	for _, secret := range []string{"s3cr", config.Cluster.Token[7:], "PRIVATE KEY"} {
		if i := strings.Index(shown, secret); i >= 0 {
			t.Errorf("a secret shows: %s", shown[max(0, i-200):i+len(secret)])
		}
	}
}
