package distros

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

func TestHeadersFollowTheKernel(t *testing.T) {
	for kernel, want := range map[string]string{
		"linux-image-cloud-amd64":                  "linux-headers-cloud-amd64",
		"linux-image-amd64=6.16.3-1~bpo13+1":       "linux-headers-amd64=6.16.3-1~bpo13+1",
		"linux-image-6.12.57+deb13-amd64-unsigned": "linux-headers-6.12.57+deb13-amd64",
		"linux-image-unsigned-6.8.0-45-generic":    "linux-headers-6.8.0-45-generic",
	} {
		if got := (Apt{Kernel: kernel}).Headers(); got != want {
			t.Errorf("%s has the headers %s, not %s", kernel, want, got)
		}
	}
}

func TestHardeningBlocksNoModuleThatTheImageLoads(t *testing.T) {
	recipe, err := For(api.Debian, "13", api.QEMU, api.AMD64)
	if err != nil {
		t.Fatal(err)
	}
	image := &api.Image{Hardening: api.HardeningCIS, Kernel: api.Kernel{Modules: []string{"usb_storage"}}}
	files := recipe.Customized(image, api.AMD64).Apt.Files
	if blocked := string(files[len(files)-1].Content); strings.Contains(blocked, "usb") || !strings.Contains(blocked, "install cramfs") {
		t.Errorf("it blocks:\n%s", blocked)
	}
}
