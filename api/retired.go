package api

import (
	"slices"
	"strings"
)

// What users bring along from older tools gets its own reason, not just a list of what is supported.

func (c *checker) retiredDistro(distro Distro) bool {
	retired := slices.Contains([]string{"coreos", "container-linux", "containerlinux"}, strings.ToLower(string(distro)))
	if retired {
		c.add("distro", "CoreOS Container Linux ended in 2020", "use flatcar, its successor")
	}
	return retired
}

var retiredReleases = map[string]string{
	"flatcar edge": "Flatcar's edge channel is discontinued",
	"ubuntu 16.04": "Ubuntu 16.04 has ended, and its kernel is too old for a kubelet",
	"ubuntu 18.04": "Ubuntu 18.04 has ended, and its systemd is too old for a node's units",
	"debian 8":     "Debian 8 has ended, and its kernel is too old for a kubelet",
}

func (c *checker) retiredRelease(distro Distro, release string) bool {
	why, retired := retiredReleases[string(distro)+" "+release]
	if retired {
		c.add("release", why, "use "+orList(releases[distro]))
	}
	return retired
}

var dockerNames = []string{"docker", "dockerd", "dockershim", "cri-dockerd", "docker.io", "docker-ce", "docker-engine", "moby-engine"}

func (c *checker) refuseDocker(field, name string) bool {
	docker := slices.Contains(dockerNames, strings.ToLower(name))
	if docker {
		c.add(field, "Docker is no runtime for Kubernetes since 1.24", "remove it: nodes run containerd, which runs the same images")
	}
	return docker
}
