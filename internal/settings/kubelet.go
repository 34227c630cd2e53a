package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/nodekiln/nodekiln/api"
)

// freeFields are read only when the Node registers.
var freeFields = []string{"registerWithTaints"}

// restartFields neither admit the running pods anew by other rules, nor move them. A field that is in no list takes a drain.
var restartFields = strings.Fields(`
	address allowedUnsafeSysctls authentication authorization clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy
	containerLogMaxFiles containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval contentType cpuManagerReconcilePeriod
	crashLoopBackOff enableContentionProfiling enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer
	enableSystemLogHandler enableSystemLogQuery eventBurst eventRecordQPS evictionMaxPodGracePeriod evictionMinimumReclaim
	evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn fileCheckFrequency hairpinMode
	healthzBindAddress healthzPort httpCheckFrequency imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge
	imageMinimumGCAge kernelMemcgNotification kubeAPIBurst kubeAPIQPS logging makeIPTablesUtilChains maxOpenFiles maxParallelImagePulls
	nodeLeaseDurationSeconds nodeStatusMaxImages nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj port
	protectKernelDefaults providerID readOnlyPort registryBurst registryPullQPS resolvConf rotateCertificates runtimeRequestTimeout
	seccompDefault serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion shutdownGracePeriod
	shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods staticPodURL staticPodURLHeader streamingConnectionIdleTimeout
	syncFrequency tlsCertFile tlsCipherSuites tlsCurvePreferences tlsMinVersion tlsPrivateKeyFile tracing volumeStatsAggPeriod`)

// cgroupFields move the pods' cgroups.
var cgroupFields = []string{"cgroupRoot", "cgroupsPerQOS"}

// MayDrain returns those of the settings whose change can need a drain. None of them holds a secret.
func MayDrain(k api.KubeletSettings) api.KubeletSettings {
	k = maps.Clone(k)
	maps.DeleteFunc(k, func(name string, _ json.RawMessage) bool {
		return name != "allowedUnsafeSysctls" && slices.Contains(restartFields, name)
	})
	return k
}

// OfKubelet judges a change of the kubelet's settings.
func OfKubelet(from, to api.KubeletSettings) Impact {
	var impacts []Impact
	if ManagersOf(from) != ManagersOf(to) {
		impacts = append(impacts, Impact{Cost: api.CostDrain, Why: "the kubelet's CPU or memory manager", RecreatesPods: true})
	}
	for _, name := range slices.Sorted(maps.Keys(overlayMap(from, to))) {
		if slices.Contains(freeFields, name) || sameJSON(from[name], to[name]) {
			continue
		}
		impact := Impact{Cost: api.CostDrain, Why: "kubelet." + name, RecreatesPods: slices.Contains(cgroupFields, name)}
		if needsOnlyRestart(name, from, to) {
			impact.Cost = api.CostRestart
		}
		impacts = append(impacts, impact)
	}
	return Greatest(impacts...)
}

func sameJSON(a, b json.RawMessage) bool { return maps.Equal(jsonKeys(a), jsonKeys(b)) }

// needsOnlyRestart is also true for a limit that moves so that every pod which the kubelet has admitted still fits.
func needsOnlyRestart(name string, fromSettings, toSettings api.KubeletSettings) bool {
	from, to := fromSettings.Typed(), toSettings.Typed()
	switch name {
	case "maxPods":
		return cmp.Or(to.MaxPods, 110) >= cmp.Or(from.MaxPods, 110)
	case "podsPerCore":
		return cmp.Or(to.PodsPerCore, math.MaxInt32) >= cmp.Or(from.PodsPerCore, math.MaxInt32)
	case "kubeReserved":
		return noneHigher(from.KubeReserved, to.KubeReserved)
	case "systemReserved":
		return noneHigher(from.SystemReserved, to.SystemReserved)
	case "evictionHard":
		return noneHigher(hardThresholds(from), hardThresholds(to))
	case "allowedUnsafeSysctls":
		return len(union(to.AllowedUnsafeSysctls, from.AllowedUnsafeSysctls)) == len(to.AllowedUnsafeSysctls)
	}
	return slices.Contains(restartFields, name)
}

// hardThresholds knows that a kubelet which is given any threshold drops its default ones.
func hardThresholds(k *kubelet.KubeletConfiguration) map[string]string {
	defaults := map[string]string{
		"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%",
		"imagefs.inodesFree": "5%",
	}
	if k.EvictionHard == nil || k.MergeDefaultEvictionSettings != nil && *k.MergeDefaultEvictionSettings {
		return overlayMap(defaults, k.EvictionHard)
	}
	return k.EvictionHard
}

func noneHigher(from, to map[string]string) bool {
	for key, amount := range to {
		if !isAtMost(amount, from[key]) {
			return false
		}
	}
	return true
}

// isAtMost is false for a percentage beside a quantity, which only the node could compare. An empty limit is zero.
func isAtMost(amount, limit string) bool {
	if share, isShare := api.Percentage(amount); isShare {
		most, isComparable := api.Percentage(limit)
		return share == 0 || isComparable && share <= most && most < 100 // 100% turns a threshold off
	}
	quantity, errAmount := resource.ParseQuantity(amount)
	most, errLimit := resource.ParseQuantity(cmp.Or(limit, "0"))
	return errAmount == nil && errLimit == nil && quantity.Cmp(most) <= 0
}

// Managers holds all that the state files of the CPU and memory managers rest on. A kubelet exits if its files are for other values.
type Managers struct {
	CPU    string `json:"cpu,omitempty"`
	Memory string `json:"memory,omitempty"`
}

// ManagersOf is empty for the default policies.
func ManagersOf(settings api.KubeletSettings) (m Managers) {
	k := settings.Typed()
	if k.CPUManagerPolicy == "static" {
		m.CPU = fmt.Sprintf("%q", []string{
			fmt.Sprint(k.CPUManagerPolicyOptions), k.ReservedSystemCPUs, k.KubeReserved["cpu"], k.SystemReserved["cpu"],
		})
	}
	if k.MemoryManagerPolicy == "Static" {
		m.Memory = fmt.Sprint(jsonKeys(settings["reservedMemory"]))
	}
	return m
}
