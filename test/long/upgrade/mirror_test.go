//go:build lab

package upgrade

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const mirrorPassword = "mirror-s3cr"

// privateRegistry wants a token, which it gives for a password. It returns its address, and a folder for DOCKER_CONFIG.
func privateRegistry(t *testing.T) (address, login string) {
	t.Helper()
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	host := strings.TrimPrefix(lab.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/token" && cmp.Or(password, r.FormValue("password")) == mirrorPassword:
			fmt.Fprint(w, `{"token": "granted", "access_token": "granted"}`)
		case r.URL.Path != "/token" && r.Header.Get("Authorization") == "Bearer granted":
			open.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})), "http://")
	login = lab.Dir(t, "docker")
	lab.WriteFile(t, login+"/config.json", fmt.Sprintf(`{"auths": {%q: {"username": "nodes", "password": %q}}}`, host, mirrorPassword))
	return "oci+http://" + host + "/team/nodekiln", login
}

type copied struct {
	Copied, Present int
	Mirror          string
	Agents          map[string]string
}

func TestMirrorServesARolloutWithTheOriginDown(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	address, login := privateRegistry(t)
	t.Setenv("DOCKER_CONFIG", login)
	t.Setenv("NODEKILN_CACHE", lab.Dir(t, "cache"))
	for i, node := range f.Nodes {
		node.Sh(fmt.Sprintf("echo 'mirror: {url: %q, username: nodes, password: %s}' >>/etc/nodekiln/node.yaml", address,
			[]string{"wrong", mirrorPassword}[min(i, 1)])).Out(t)
	}
	tasks := f.Each(t, lab.Tasks)
	f.Start(t, lab.Patched)
	lab.Await(t, c, "web-2", "to miss the file", func(n *api.KilnNode) bool {
		return n.Status.Progress != nil && strings.Contains(n.Status.Progress.Message, "copy it there with `nodekiln mirror`")
	})
	lab.AwaitOutput(t, f.Nodes[0], "nodekiln-agent status", "check the credentials for that mirror")
	f.Rollout("pause").Out(t)
	if got := lab.JSON[copied](t, c.Nodekiln("mirror", "--pool", "web", "--to", address, "-o", "json")); got.Copied != 1 ||
		got.Mirror != address {
		t.Errorf("the first run gave %+v", got)
	}

	lab.Must(t, os.RemoveAll(f.Mirror.Dir))
	t.Setenv("NODEKILN_CACHE", lab.Dir(t, "cache"))
	lab.Contains(t, c.Nodekiln("mirror", "--pool", "web", "--to", address).Out(t), "0 files copied, 1 already there",
		`mirror: {url: "`+address+`"}`)
	f.Nodes[0].Sh("sed -i s/wrong/" + mirrorPassword + "/ /etc/nodekiln/node.yaml").Out(t)
	f.Rollout("resume").Out(t)
	f.Rollout("retry").Out(t)
	f.Wait().Out(t)
	if versions, after := f.Each(t, lab.Daemon), f.Each(t, lab.Tasks); strings.Count(versions, lab.Patched.Version) != 3 || after != tasks {
		t.Errorf("the nodes run %s, and their pods went from\n%s\nto\n%s", versions, tasks, after)
	}
	shown := c.Kubectl("get", "kilnpools,kilnnodes,nodes,events", "-o", "yaml").Out(t) +
		f.Nodes[1].Sh("journalctl -u 'nodekiln*'; nodekiln-agent doctor --bundle /root/bundle.tgz; tar -xzOf /root/bundle.tgz").Out(t)
	if strings.Contains(shown, mirrorPassword) || !strings.Contains(shown, "username: nodes") {
		t.Errorf("the password has left the node, or the bundle has no config")
	}
}

func TestMirrorServesABuildAndAStockImageWithNoOtherNetwork(t *testing.T) {
	var (
		down     atomic.Bool
		dir      = lab.Dir(t, "served")
		served   = lab.ServeFolder(t, dir)
		upstream = registry.New(registry.Logger(log.New(io.Discard, "", 0)))
		files    = http.FileServer(http.Dir(filepath.Dir(lab.Programs())))
	)
	origin := lab.ServeLocally(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case down.Load():
			http.Error(w, "down", http.StatusGone)
		case strings.HasPrefix(r.URL.Path, "/v2/"):
			upstream.ServeHTTP(w, r)
		default:
			files.ServeHTTP(w, r)
		}
	}))
	image := strings.TrimPrefix(origin, "http://") + "/pause:1"
	lab.PushWorkload(t, image)
	p := lab.LockedProject(t).OwnCache(t)
	p.Edit(t, func(spec *api.Image) {
		spec.SandboxImage, spec.Images = image, nil
		for name, pin := range spec.Components {
			spec.Components[name] = api.Component{Version: pin.Version, URL: origin + "/" + pin.URL}
		}
	})
	useCache := func(cache string) { lab.Run("ln", "-sfn", cache, p.Path("cache")).Out(t) }
	useCache(lab.ColdCache(t)) // it has the packages, whose archive the lab cannot reach
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	agent := lab.Programs() + "/nodekiln-agent"
	fill := func() copied {
		return lab.JSON[copied](t,
			lab.Finish(p.Offline("mirror", "image.lock", "--agent", agent, "--to", dir, "--url", served, "-o", "json")))
	}
	first := fill()
	damaged := filepath.Join(dir, "sha256", lab.Patched.Digest(t))
	lab.WriteFile(t, damaged, "half a file")
	if second := fill(); first.Copied < 200 || second.Copied != 1 || second.Present != first.Copied-1 {
		t.Errorf("it gave %+v, and with one damaged file %+v", first, second)
	}

	down.Store(true)
	useCache(lab.Dir(t, "cache"))
	lab.Refused(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")), 1, "410")
	p.Edit(t, func(spec *api.Image) { spec.Mirror = first.Mirror })
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	lab.Finish(p.Offline("verify", string(p.Disk()))).Out(t)

	c := lab.NewCluster(t)
	config := lab.ContainerConfig(c.Join, "")
	config.Mirror = &api.Mirror{URL: first.Mirror}
	p.Edit(t, func(spec *api.Image) { spec.Packages = nil })
	down.Store(false)
	lab.Must(t, os.Remove(p.Path("image.lock")))
	data := lab.UserData(t, p, config, "--stock", "image.yaml", "--agent-url", first.Agents[agent])
	down.Store(true)
	node := lab.NewContainer(t, lab.VendorImage(t), "stock", lab.WithUserData(t, data))
	lab.AwaitUp(t, node)
	c.RunPod(t, "first", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = image })
}
