import json
import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

NASTY = [
    "my data",
    "it's",
    'a "b"',
    "$(touch ran)",
    "`touch ran`; $HOME",
    "two\r\nlines",
    "",
    "100%41",
    "~é*\\",
]
COMMAND = ["--", "embed", "run", *NASTY]
ON_S3 = ["--store", "s3://a/b"]
IMAGE = ["--container", "registry.example.org/skyembed:1"]
CLOUDS = {
    "aws": [
        "--region",
        "us-west-2",
        "--machine",
        "g6.4xlarge",
        "--identity",
        "reader",
        "--disk-image",
        "ami-1",
    ],
    "gcp": ["--region", "us-west1-a", "--machine", "g2-standard-16", "--project", "p", "--disk-image", "a/b"],
}


def program(name, text):
    Path("bin").mkdir(exist_ok=True)
    (path := Path("bin", name)).write_text(text)
    path.chmod(0o755)


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """An `embed` that saves its arguments, and exits with 7."""
    saving = f"import json, sys; json.dump(sys.argv[1:], open({str(tmp_path / 'got')!r}, 'w')); sys.exit(7)"
    program("embed", f"#!{sys.executable}\n{saving}")
    folders = [str(tmp_path / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path / "bin"))
    return lambda: json.loads((tmp_path / "got").read_text())


def test_an_array_job_gets_its_words_unchanged_and_passes_on_the_exit_code(run, stand_in, monkeypatch):
    (folder := Path("a 'b'\n$c")).mkdir()
    monkeypatch.chdir(folder)
    assert "sbatch skyembed.sbatch" in run("launch", "slurm", "--array", 8, "--gpus", 1, *COMMAND).out
    script = Path("skyembed.sbatch").read_text()
    assert "#SBATCH --array=1-8\n" in script
    assert "srun" not in script
    assert (
        subprocess.run(["bash", "skyembed.sbatch"], env=os.environ | {"SLURM_ARRAY_TASK_ID": "3"}).returncode
        == 7
    )
    assert stand_in() == ["run", *NASTY, "--workers", "1", "--part", "3/8"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(("restarts", "calls"), [(0, ["requeue 41_2"]), (20, [])])
def test_slurms_warning_requeues_the_job_a_bounded_number_of_times(run, stand_in, restarts, calls):
    program("scontrol", '#!/bin/bash\necho "$@" >> calls')
    Path("calls").touch()
    run("launch", "slurm", "--array", 2, "--", "embed", "run")
    program("embed", "#!/bin/bash\nkill -USR1 $PPID; sleep 0.5; exit 3")
    job = {"SLURM_ARRAY_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "2", "SLURM_RESTART_COUNT": str(restarts)}
    assert subprocess.run(["bash", "skyembed.sbatch"], env=os.environ | job).returncode == 3
    assert Path("calls").read_text().splitlines() == calls


def test_a_part_that_crashes_is_tried_again(run, stand_in):
    run("launch", "slurm", "--array", 2, "--", "embed", "run")
    program("embed", "#!/bin/bash\n[ -e crashed ] || { touch crashed; kill -SEGV $$; }")
    assert (
        subprocess.run(["bash", "skyembed.sbatch"], env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"}).returncode
        == 0
    )
    assert Path("crashed").exists()


def test_submitting_says_how_to_follow_the_job_or_why_slurm_refused(run, stand_in):
    program("sbatch", "#!/bin/bash\necho '512;site'")
    assert "tail -F skyembed-512.log" in run("launch", "slurm", "--submit", "--", "heads", "sweep").out
    program("sbatch", "#!/bin/bash\necho 'invalid partition' >&2; exit 1")
    assert "invalid partition" in run("launch", "slurm", "--submit", "--", "heads", "sweep", code=2).err


def test_a_rayjob_has_valid_pods_a_token_and_no_open_port(run, stand_in):
    run(
        "launch",
        "kuberay",
        *IMAGE,
        "--nodes",
        3,
        "--gpus",
        4,
        "--claim",
        "data",
        "--secret",
        "keys",
        *COMMAND,
    )
    spec = yaml.safe_load(Path("skyembed.rayjob.yaml").read_text())["spec"]
    cluster = spec["rayClusterSpec"]
    head, [workers] = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    for group in (head, workers):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    assert (cluster["authOptions"], head["serviceType"]) == ({"mode": "token"}, "ClusterIP")
    assert (workers["replicas"], workers["rayStartParams"]["num-gpus"]) == (3, "4")
    # KubeRay's submitter and Ray's job server each give the line to a shell.
    assert subprocess.run(["bash", "-c", f"eval {spec['entrypoint']}"]).returncode == 7
    assert stand_in() == ["run", *NASTY, "--ray", "auto"]
    assert not Path("ran").exists()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_launcher_file_passes_rays_schema(run, stand_in, cloud):
    flags = ["--cloud", cloud, *CLOUDS[cloud], "--nodes", 4, "--spot", "--json"]
    steps = run("launch", "vms", *IMAGE, *flags, *COMMAND, *ON_S3).json["next"]
    config = yaml.safe_load(Path("skyembed.cluster.yaml").read_text())
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert config["auth_mode"] == "token"
    assert "0.0.0.0" not in str(config)
    assert config["available_node_types"]["worker"]["min_workers"] == 3
    program("ray", '#!/bin/bash\nbash -c "$4"')
    assert subprocess.run(["bash", "-c", steps[1]]).returncode == 7
    assert stand_in() == ["run", *NASTY, *ON_S3, "--ray", "auto"]
    assert "share no disk" in run("launch", "vms", *IMAGE, *flags, *COMMAND, code=2).err
    assert "--claim" in run("launch", "kuberay", *IMAGE, "--", "heads", "finetune", *ON_S3, code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "rm", "x"], "give one of `embed run`"),
        (["--", "embed run --dataset x"], "not in quotes"),
        (["--", "embed", "run", "--ray=auto"], "the job adds it"),
        (["--partition", "a\ntouch ran", *COMMAND], "--partition cannot be"),
        (["--sbatch=--qos=a\ntouch ran", *COMMAND], "--sbatch cannot be"),
        (["--", "embed", "run", "--datset", "x"], "No such option"),
        (["--sbatch=--nodes=9", *COMMAND], "its own --nodes"),
        (["--time", "4h", *COMMAND], "4:00:00"),
        (["--time", "2:00", *COMMAND], "leaves no time"),
        (["--array", 2, "--gpus", 2, *COMMAND], "one GPU at most"),
        (["--array", 2, "--", "heads", "sweep"], "Only `embed run`"),
    ],
)
def test_what_cannot_be_launched_is_refused(run, arguments, message):
    assert message in run("launch", "slurm", *arguments, code=2).err
    assert not Path("skyembed.sbatch").exists()


@pytest.mark.parametrize(
    ("cloud", "identity"), [("aws", "reader"), ("gcp", "ray-autoscaler-sa-v1@p.iam.gserviceaccount.com")]
)
def test_cloud_workers_get_their_gpus_and_an_identity_and_the_head_keeps_its_own(run, cloud, identity):
    flags = ["--cloud", cloud, *CLOUDS[cloud], "--nodes", 2, "--json"]
    start = run("launch", "vms", *IMAGE, *flags, "--", "embed", "run", *ON_S3).json["next"][0]
    config = yaml.safe_load(Path("skyembed.cluster.yaml").read_text())
    gpus = {"--env=NVIDIA_VISIBLE_DEVICES=all", "--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility"}
    assert gpus <= set(config["docker"]["run_options"])
    head, worker = (config["available_node_types"][kind]["node_config"] for kind in ("head", "worker"))
    assert not {"IamInstanceProfile", "serviceAccounts"} & head.keys()
    if cloud == "gcp":
        assert worker["serviceAccounts"][0]["email"] == identity
    else:
        assert worker["IamInstanceProfile"] == {"Name": identity}
        [statement] = json.loads(shlex.split(start)[-1])["Statement"]
        assert (statement["Action"], statement["Resource"]) == ("iam:PassRole", "arn:aws:iam::*:role/reader")


def test_pods_with_gpus_look_for_the_driver_where_gke_puts_it(run):
    run("launch", "kuberay", *IMAGE, "--gpus", 1, "--", "embed", "run", *ON_S3)
    [workers] = yaml.safe_load(Path("skyembed.rayjob.yaml").read_text())["spec"]["rayClusterSpec"][
        "workerGroupSpecs"
    ]
    variables = {
        entry["name"]: entry["value"] for entry in workers["template"]["spec"]["containers"][0]["env"]
    }
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":")
