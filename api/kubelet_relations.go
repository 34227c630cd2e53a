package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var evictionSignals = []string{
	"memory.available", "allocatableMemory.available", "pid.available", "nodefs.available", "nodefs.inodesFree",
	"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
}

// evictions checks signals, thresholds and grace periods.
func (r kubeletRules) evictions() {
	each := func(name string, bySignal map[string]string, valid func(string) bool, form string) {
		for _, signal := range slices.Sorted(maps.Keys(bySignal)) {
			if oneOf(r.checker, r.prefix+name+"."+signal, signal, evictionSignals...) {
				r.require(name+"."+signal, bySignal[signal], valid(bySignal[signal]), form)
			}
		}
	}
	isThreshold := func(text string) bool {
		share, isShare := Percentage(text)
		return isShare && 0 <= share && share <= 100 || isPositive(text)
	}
	isReclaim := func(text string) bool {
		share, isShare := Percentage(text)
		return isShare && share > 0 || isQuantity(text)
	}
	isPeriod := func(text string) bool {
		period, err := time.ParseDuration(text)
		return err == nil && period >= 0
	}
	const thresholdForm = "a quantity above zero such as 500Mi, or 0% to 100%"
	each("evictionHard", r.EvictionHard, isThreshold, thresholdForm)
	each("evictionSoft", r.EvictionSoft, isThreshold, thresholdForm)
	each("evictionMinimumReclaim", r.EvictionMinimumReclaim, isReclaim, "a quantity such as 500Mi, or a percentage above zero")
	each("evictionSoftGracePeriod", r.EvictionSoftGracePeriod, isPeriod, "a duration such as 1m30s")
	for _, signal := range slices.Sorted(maps.Keys(r.EvictionSoft)) {
		isOff := r.EvictionSoft[signal] == "0%" || r.EvictionSoft[signal] == "100%"
		r.needs(!isOff && r.EvictionSoftGracePeriod[signal] == "", "evictionSoft."+signal, "evictionSoftGracePeriod."+signal)
	}
}

// Percentage reads an eviction threshold such as 10%.
func Percentage(text string) (share float64, ok bool) {
	share, err := strconv.ParseFloat(strings.TrimRight(text, "%"), 64)
	return share, err == nil && strings.HasSuffix(text, "%")
}

// combinations checks the fields that need or exclude each other.
func (r kubeletRules) combinations() {
	low, high := *cmp.Or(r.ImageGCLowThresholdPercent, new(int32(80))), *cmp.Or(r.ImageGCHighThresholdPercent, new(int32(85)))
	if low >= high && r.ImageGCHighThresholdPercent != nil {
		r.add("imageGCHighThresholdPercent", fmt.Sprintf("is not above imageGCLowThresholdPercent, which is %d", low), "set that lower")
	} else if low >= high {
		r.add("imageGCLowThresholdPercent", fmt.Sprintf("is not below imageGCHighThresholdPercent, which is %d", high), "set that higher")
	}
	if age, least := r.ImageMaximumGCAge.Duration, cmp.Or(r.ImageMinimumGCAge.Duration, 2*time.Minute); age != 0 && age <= least {
		r.add("imageMaximumGCAge", fmt.Sprintf("is not above imageMinimumGCAge, which is %s", least), "raise it")
	}
	r.needs(r.ShutdownGracePeriodCriticalPods.Duration > r.ShutdownGracePeriod.Duration,
		"shutdownGracePeriodCriticalPods", "a shutdownGracePeriod that is at least as long")
	if len(r.ShutdownGracePeriodByPodPriority) > 0 && r.ShutdownGracePeriod.Duration > 0 {
		r.add("shutdownGracePeriodByPodPriority", "is set beside shutdownGracePeriod", "keep one of the two")
	}
	if r.SerializeImagePulls != nil && *r.SerializeImagePulls && r.MaxParallelImagePulls != nil && *r.MaxParallelImagePulls > 1 {
		r.add("maxParallelImagePulls", "has no effect under `serializeImagePulls: true`", "remove one of the two")
	}
	if r.ReservedSystemCPUs != "" && r.SystemReservedCgroup+r.KubeReservedCgroup != "" {
		r.add("reservedSystemCPUs", "is set beside systemReservedCgroup or kubeReservedCgroup", "keep one of them")
	}
	r.needs(r.SystemCgroups != "" && r.CgroupRoot == "", "systemCgroups", "cgroupRoot")
	r.needs(r.MemoryManagerPolicy == "Static" && len(r.ReservedMemory) == 0, "memoryManagerPolicy", "reservedMemory")

	enforces := func(prefix string) bool {
		return slices.ContainsFunc(r.EnforceNodeAllocatable, func(scope string) bool { return strings.HasPrefix(scope, prefix) })
	}
	r.needs(enforces("system-reserved") && r.SystemReservedCgroup == "", "enforceNodeAllocatable", "systemReservedCgroup")
	r.needs(enforces("kube-reserved") && r.KubeReservedCgroup == "", "enforceNodeAllocatable", "kubeReservedCgroup")
	if enforces("none") && len(r.EnforceNodeAllocatable) > 1 {
		r.add("enforceNodeAllocatable", "lists none beside others", "keep one or the other")
	}
	enforcesAny := r.EnforceNodeAllocatable == nil || len(r.EnforceNodeAllocatable) > 0 && !enforces("none")
	r.needs(r.CgroupsPerQOS != nil && !*r.CgroupsPerQOS && enforcesAny, "cgroupsPerQOS", "`enforceNodeAllocatable: [none]`")
}
