//go:build lab

package peers

import (
	"errors"
	"os"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// busyboxRoot fills a folder with all that critest looks for in its images. Each web server is BusyBox's, under another name.
const busyboxRoot = `cd "$0"; mkdir -p bin etc tmp var/run www; chmod 1777 tmp; echo ok >www/index.html
	cp "$1" bin/busybox; for name in $(bin/busybox --list); do [ -e "bin/$name" ] || ln bin/busybox "bin/$name"; done
	printf '%s\n' root:x:0:0::/:/bin/sh www-data:x:33:33::/:/bin/sh default-user:x:1000:1000::/:/bin/sh \
		nobody:x:65534:65534::/:/bin/sh >etc/passwd
	printf '%s\n' root:x:0: www-data:x:33: default-user:x:1000: group-defined-in-image:x:50000:default-user nogroup:x:65534: >etc/group
	printf '%s\n' '#!/bin/sh' 'echo $$ >/var/run/nginx.pid; echo "$2"; trap exit TERM; httpd -f -h /www -p "$1" & wait' >bin/nginx
	chmod 755 . bin/nginx; install -m 4755 "$(command -v workload)" bin/workload; tar -cf ../root.tar .`

// serveStandInImages returns the address of a registry with the names that critest pulls.
func serveStandInImages(t *testing.T) string {
	t.Helper()
	address, _ := lab.StartRegistry(t, lab.Gateway, "pause:1")
	dir := lab.Dir(t, "images")
	lab.Must(t, os.Mkdir(dir+"/root", 0o755))
	lab.Run("sh", "-ec", busyboxRoot, dir+"/root", lab.Tool("busybox/busybox")).Out(t)
	layer, err := tarball.LayerFromFile(dir+"/root.tar", tarball.WithCompressedCaching)
	lab.Must(t, err)

	const e2e, own = "e2e-test-images/", "k8s-staging-cri-tools/"
	run := func(command ...string) v1.Config { return v1.Config{Cmd: command} }
	as := func(user string) v1.Config { return v1.Config{Cmd: []string{"sh"}, User: user} }
	for reference, config := range map[string]v1.Config{
		e2e + "busybox:1.29-2": run("sh"), e2e + "nonewprivs:1.3": run("workload", "identity"),
		e2e + "nginx:1.14-2": run("nginx", "80", "master process"), e2e + "httpd:2.4.39-4": run("nginx", "80", "httpd -D FOREGROUND"),
		own + "hostnet-nginx-amd64": run("nginx", "12003", "master process"),
		own + "test-image-user-uid": as("1002"), own + "test-image-user-username": as("www-data"),
		own + "test-image-user-uid-group": as("1003:1004"), own + "test-image-user-username-group": as("www-data:1004"),
		own + "test-image-predefined-group": as("1000"),
		// Images differ where their commands do.
		own + "test-image-latest": run("latest"), own + "test-image-tag:test": run("test"), own + "test-image-tag:all": run("all"),
		own + "test-image-1": run("1"), own + "test-image-2": run("2"), own + "test-image-3": run("3"),
		own + "test-image-tags:1": run("tags"), own + "test-image-tags:2": run("tags"), own + "test-image-tags:3": run("tags"),
	} {
		config.Env = []string{"PATH=/bin"}
		image, errImage := oci.FromLayer(layer, "amd64", config)
		ref, errRef := name.ParseReference(address+"/"+reference, name.Insecure)
		lab.Must(t, errors.Join(errImage, errRef))
		lab.Must(t, remote.Write(ref, image))
	}
	return address
}
