package lab

import (
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// Part is a component's file. A relative path is one under the lab's tools.
type Part struct {
	Name          api.ComponentName
	Version, File string
}

// The real releases that the lab has.
var (
	Containerd17 = Part{api.Containerd, "1.7.24", "trixie/containerd.tar.gz"}
	Unpatched    = Part{api.Containerd, "2.3.6", "unpatched/containerd.tar.gz"}
	Patched      = Part{api.Containerd, "2.3.7", "containerd/containerd.tar.gz"}
	NewerRunc    = Part{api.Runc, "1.1.15", "trixie/runc"}
	Plugins      = Part{api.CNI, "1.1.1", "bookworm/cni.tgz"}
	Kubelet      = Part{api.Kubelet, "1.34.3", "kubernetes/kubelet"}
	Kubeadm      = Part{api.Kubeadm, "1.34.3", "kubernetes/kubeadm"}
)

// Path returns where the machine has the file.
func (p Part) Path() string {
	if filepath.IsAbs(p.File) {
		return p.File
	}
	return work("parts", p.File)
}

// Digest returns the file's SHA-256.
func (p Part) Digest(t T) string {
	t.Helper()
	return fetch.Sum([]byte(ReadFile(t, p.Path())))
}

// Altered returns a copy that a script has changed. That runs beside the file, whose name is $0.
func (p Part) Altered(t T, script string) Part {
	t.Helper()
	file := filepath.Join(Dir(t, "part"), filepath.Base(p.File))
	Run("sh", "-ec", `cp "$2" "$1"; cd "${1%/*}"; `+script, filepath.Base(file), file, p.Path()).Out(t)
	return Part{p.Name, p.Version, file}
}

// Mirror serves components to nodes, and signs them with openssl.
type Mirror struct {
	// Dir holds each offered file under its digest.
	Dir string

	url, key string
}

// NewMirror makes one with a key of its own.
func NewMirror(t T) Mirror {
	t.Helper()
	m := Mirror{Dir: Dir(t, "mirror"), key: filepath.Join(Dir(t, "key"), "key.pem")}
	m.url = ServeFolder(t, m.Dir)
	Run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", m.key).Out(t)
	return m
}

// Key returns the file of its private key.
func (m Mirror) Key() string { return m.key }

// Disk builds the example with another containerd, to trust the mirror's key alone.
func (m Mirror) Disk(t T, containerd Part, edits ...func(*api.Image)) Disk {
	t.Helper()
	p := LockedProject(t)
	m.prepare(t, p, containerd)
	for _, edit := range edits {
		p.Edit(t, edit)
	}
	Finish(p.Offline("lock", "image.yaml")).Out(t)
	Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	return p.Disk()
}

func (m Mirror) prepare(t T, p Project, containerd Part) {
	t.Helper()
	p.Edit(t, func(image *api.Image) {
		image.Components[api.Containerd] = api.Component{Version: containerd.Version, URL: "parts/" + containerd.File}
		image.TrustedKeys = []string{Run("openssl", "pkey", "-pubout", "-in", m.key).Out(t)}
	})
}

// Offer serves a part, and returns the flags of `rollout start` that pin it. The last two give its signature.
func (m Mirror) Offer(t T, p Part) []string {
	t.Helper()
	name, digest := string(p.Name), p.Digest(t)
	file := filepath.Join(m.Dir, digest)
	if err := os.Symlink(p.Path(), file); !os.IsExist(err) {
		Must(t, err)
	}
	Run("openssl", "dgst", "-sha256", "-sign", m.key, "-out", file+".sig", file).Out(t)
	flags := []string{"--" + name, p.Version}
	if p.Name.IsRuntime() {
		flags = []string{"--runtime", p.Name.Handler() + "=" + p.Version}
	}
	return append(flags, "--url", name+"="+m.url+"/"+digest, "--signature", name+"="+file+".sig")
}
