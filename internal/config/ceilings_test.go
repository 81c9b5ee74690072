package config

import (
	"fmt"
	"testing"
)

func TestAConfigPastItsCeilingsIsRefused(t *testing.T) {
	for want, size := range map[string]struct{ targets, models, classes int }{
		"there are 1001 targets":     {mostTargets + 1, 1, 0},
		"have 50100 models together": {100, 501, 0},
		"there are 201 classes":      {1, 1, mostClasses},
	} {
		options := Options{Targets: Targets{}, Classes: Classes{}}
		target := Target{URL: "http://127.0.0.1/v1"}
		for i := range size.models {
			target.Models = append(target.Models, Model{Name: fmt.Sprint("m", i)})
		}
		for i := range size.targets {
			options.Targets[fmt.Sprint("t", i)] = target
		}
		for i := range size.classes {
			options.Classes[fmt.Sprint("c", i)] = Class{}
		}
		_, err := Outline(&options)
		refused(t, err, want)
	}
}
