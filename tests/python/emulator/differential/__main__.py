"""Records this machine's GPU: `cd tests/python/emulator && python -m differential`."""

from . import PROBES, gpu, record

device = gpu.device_name()
summaries = {}
for probe in PROBES:
    for name, answer in probe.run(gpu.run).items():
        summaries[name] = record.summarize(answer, probe.bounds.get(name))
record.save(device, summaries)
print(f"{len(summaries)} answers of {device} are in {record.PATH}")
