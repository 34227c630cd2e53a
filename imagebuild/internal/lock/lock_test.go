package lock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/pull"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// sites stands in for the official download sites, in their layout. Each file's content is its own name.
func sites(t *testing.T) *http.Client {
	t.Helper()
	const github = "github.com/"
	sum := func(file string) string { return fetch.Sum([]byte(file)) }
	files := map[string]string{}
	for _, v := range []string{"2.3.6", "2.3.7"} {
		file := "containerd-static-" + v + "-linux-amd64.tar.gz"
		path := github + "containerd/containerd/releases/download/v" + v + "/" + file
		files[path], files[path+".sha256sum"] = file, sum(file)+"  "+file+"\n"
	}
	const (
		runc    = github + "opencontainers/runc/releases/download/v1.4.1/runc"
		plugins = "cni-plugins-linux-amd64-v1.9.1.tgz"
		cni     = github + "containernetworking/plugins/releases/download/v1.9.1/" + plugins
		kubelet = "dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet"
	)
	files[runc+".amd64"] = "runc.amd64"
	files[runc+".sha256sum"] = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n" + sum("runc.arm64") + "  runc.arm64\n" +
		sum("runc.amd64") + "  runc.amd64\n-----BEGIN PGP SIGNATURE-----\n"
	files[cni], files[cni+".sha256"] = plugins, sum(plugins)+"  "+plugins+"\n"
	files[kubelet], files[kubelet+".sha256"] = "kubelet", sum("kubelet")

	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.Host+r.URL.Path]; ok {
			fmt.Fprint(w, content)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	transport, _ := server.Client().Transport.(*http.Transport)
	transport.TLSClientConfig.ServerName = "example.com"
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return server.Client()
}

// push points a tag at a new index, and returns the digest of its amd64 image.
func push(t *testing.T, tag, content string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "pause")
	must(t, os.WriteFile(program, []byte(content), 0o644))
	var index v1.ImageIndex = empty.Index
	var digest v1.Hash
	for _, arch := range []string{"arm64", "amd64"} {
		image, err := oci.FromProgram(program, arch)
		must(t, err)
		digest, err = image.Digest()
		must(t, err)
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	ref, err := name.ParseReference(tag)
	must(t, err, remote.WriteIndex(ref, index))
	return digest.Hex
}

func TestLockMovesOnlyWhatIsAskedFor(t *testing.T) {
	t.Setenv("NODEKILN_CACHE", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer images.Close()
	pause, client, dir := strings.TrimPrefix(images.URL, "http://")+"/pause:1", sites(t), t.TempDir()
	// The packages are pinned already, so the test needs no archive.
	must(t, os.WriteFile(filepath.Join(dir, "image.lock"),
		[]byte(`{apiVersion: nodekiln.dev/v1, kind: Lock, distro: debian, release: 13, bases: [{platform: qemu, arch: amd64,
  packages: [{name: apt, version: "3", archive: main, path: pool/apt.deb, sha256: `+fetch.Sum(nil)+`}]}]}`), 0o644))

	var p *project.Project
	relock := func(containerd string, update ...string) (*Plan, error) {
		path := filepath.Join(dir, "image.yaml")
		must(t, os.WriteFile(path,
			[]byte(`{apiVersion: nodekiln.dev/v1, kind: Image, name: a, distro: debian, release: 13, sandboxImage: "`+pause+`",
  components: {containerd: {version: `+containerd+`}, runc: {version: 1.4.1}, cni: {version: 1.9.1}, kubelet: {version: 1.34.3}}}`), 0o644))
		var err error
		p, err = project.Load(path, io.Discard)
		must(t, err)
		p.Blobs.Client = client
		plan, err := NewPlan(p, update)
		must(t, err)
		if err := plan.Resolve(t.Context()); err != nil {
			return nil, err
		}
		return plan, Write(p.LockPath(), plan.Next)
	}
	moves := func(want []string, containerd string, update ...string) *api.Lock {
		t.Helper()
		plan, err := relock(containerd, update...)
		must(t, err)
		var got []string
		for _, change := range plan.Changes() {
			got = append(got, change.Input)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("moved %q, want %q", got, want)
		}
		return plan.Next
	}

	first := push(t, pause, "first")
	pins := moves([]string{"cni", "containerd", "kubelet", "runc", "sandbox image " + pause}, "2.3.6")
	for component, pin := range pins.Components {
		_, err := p.Blobs.Get(t.Context(), release.Location(component, pin, api.AMD64), pin.SHA256[api.AMD64], io.Discard)
		must(t, err)
	}
	second := push(t, pause, "second")
	moves(nil, "2.3.6")
	pins = moves([]string{"containerd"}, "2.3.7")
	if pins.Images[0].SHA256[api.AMD64] != first {
		t.Errorf("the image is pinned as %v, want %s", pins.Images, first)
	}
	pins = moves([]string{"sandbox image " + pause}, "2.3.7", pause)
	if pins.Images[0].SHA256[api.AMD64] != second {
		t.Errorf("the image is pinned as %v, want %s", pins.Images, second)
	}
	if _, err := relock("2.3.99"); err == nil || !strings.Contains(err.Error(), "404 Not Found; check that containerd 2.3.99 is released") {
		t.Errorf("an unreleased version gave %v", err)
	}

	// A pinned image is pulled by its digest, though its tag has moved, and then needs no registry.
	var online, offline bytes.Buffer
	must(t, pull.Archive(t.Context(), &online, pause, first, p.Blobs, io.Discard))
	images.Close()
	must(t, pull.Archive(t.Context(), &offline, pause, first, p.Blobs, io.Discard),
		os.WriteFile(filepath.Join(dir, "pause.tar"), online.Bytes(), 0o644))
	held, err := oci.Images(filepath.Join(dir, "pause.tar"))
	if err != nil || len(held) != 1 || held[0].Name != pause || online.String() != offline.String() ||
		!strings.Contains(online.String(), "blobs/sha256/"+first) {
		t.Errorf("the archive holds %v, or differs offline: %v", held, err)
	}
}
