#!/bin/bash
# Start a throwaway Slurm cluster (root, no systemd): up.sh [NODES [FOLDER...]]
# Needs Debian's slurm-wlm, munge and iproute2.
# Use it through the generated wrapper:  $SLURM_LAB/in srun -N2 hostname
#
# It lives in private namespaces:
#   net    srun and torch's TCPStore listen on every address; here there is only loopback
#   pid    ending the first process ends every daemon and stray task
#   mount  a private /etc/hosts makes the node names resolve; each node, and the login shell, has its own
#          /dev/shm and /tmp ($SLURM_LAB/tmp/NAME). Of the real /tmp they see only $SLURM_LAB and each FOLDER.
#   uts    each slurmd has its own hostname
set -euo pipefail
D=${SLURM_LAB:-${TMPDIR:-/tmp}/slurm-lab}
N=${1:-2}
export PATH=$PATH:/usr/sbin SLURM_CONF=$D/slurm.conf

# own_disks NAME FOLDER...
own_disks() {
  local tmp=$D/tmp/$1 folder
  shift
  mkdir -p "$tmp"
  chmod 1777 "$tmp"
  for folder in "$D" "$@"; do
    [[ $folder == /tmp/* ]] || continue
    mkdir -p "$tmp/${folder#/tmp/}"
    mount --bind "$folder" "$tmp/${folder#/tmp/}"
  done
  mount --rbind "$tmp" /tmp
  mount -t tmpfs tmpfs /dev/shm
}

if [ -n "${SLURM_LAB_NODE:-}" ]; then
  node=$SLURM_LAB_NODE
  unset SLURM_LAB_NODE
  own_disks "$node" "${@:2}"
  hostname "$node"
  touch "$D/tmp/$node.ready"
  exec slurmd -D -N "$node"
fi

if [ -n "${SLURM_LAB_INSIDE:-}" ]; then
  unset SLURM_LAB_INSIDE
  ip link set lo up
  ip addr add 127.0.0.2/8 dev lo  # AI_ADDRCONFIG does not count 127.0.0.1 as having IPv4
  mount --bind "$D/hosts" /etc/hosts
  mount --bind "$D/nsswitch.conf" /etc/nsswitch.conf
  munged -F --socket="$D/munge.sock" --key-file="$D/munge.key" \
    --pid-file="$D/munged.pid" --seed-file="$D/munged.seed" >"$D/log/munged.log" 2>&1 &
  until [ -S "$D/munge.sock" ]; do kill -0 $!; sleep 0.05; done
  slurmctld -D -c >"$D/log/slurmctld.out" 2>&1 &
  for i in $(seq "$N"); do
    SLURM_LAB_NODE=n$i unshare --uts --mount bash "$0" "$@" >"$D/log/n$i.out" 2>&1 &
    until [ -e "$D/tmp/n$i.ready" ]; do kill -0 $!; sleep 0.05; done
  done
  own_disks login "${@:2}"
  touch "$D/started"
  wait
  exit
fi

[[ $N =~ ^[1-9][0-9]?$ ]] || { echo "usage: up.sh [NODES, 1-99] [FOLDER...]" >&2; exit 2; }
[ ! -e "$D/holder.pid" ] || { echo "already up in $D; run down.sh first" >&2; exit 1; }
rm -rf "$D/lab-state" "${D:?}/tmp"  # job ids restart at 1; old state gives "Job credential revoked"
mkdir -p "$D"/{lab-state/ctld,log,dev}
chmod a+x "$D"  # munged needs this on every folder above its socket
rm -f "$D/started" "$D/munge.sock" "$D"/dev/gpu?
(umask 077; head -c 128 /dev/urandom >"$D/munge.key")
for g in 0 1; do mknod "$D/dev/gpu$g" c 1 3; done  # copies of /dev/null
for i in $(seq "$N"); do mkdir -p "$D/lab-state/n$i"; done
{ # One line per node, or every node's canonical name is "localhost".
  echo "127.0.0.1 localhost $(hostname)"
  for i in $(seq "$N"); do echo "127.0.1.$i n$i"; done
} >"$D/hosts"
sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >"$D/nsswitch.conf"  # no DNS in here
echo "Name=gpu File=$D/dev/gpu[0-1]" >"$D/gres.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=lab
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/munge.sock
StateSaveLocation=$D/lab-state/ctld
SlurmdSpoolDir=$D/lab-state/%n
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/slurmd-%n.pid
SlurmctldLogFile=$D/log/slurmctld.log
SlurmdLogFile=$D/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,bf_interval=1,sched_interval=1
ReturnToService=2
KillWait=${KILL_WAIT:-5}
GresTypes=gpu
NodeName=n[1-$N] Port=[17001-$((17000 + N))] CPUs=8 RealMemory=4000 Gres=gpu:2
PartitionName=lab Nodes=ALL Default=YES State=UP
CONF

SLURM_LAB_INSIDE=1 setsid unshare --net --mount --pid --fork --kill-child --mount-proc \
  bash "$(readlink -f "$0")" "$N" "${@:2}" </dev/null >"$D/log/up.log" 2>&1 &
holder=$!
echo $holder >"$D/holder.pid"
fail() { tail -n 8 "$D"/log/* >&2; "$(dirname "$0")/down.sh"; exit 1; }
until [ -e "$D/started" ]; do kill -0 $holder 2>/dev/null || fail; sleep 0.05; done
init=$(ps -o pid= --ppid $holder | tr -d ' ')
cat >"$D/in" <<IN
#!/bin/sh
SLURM_CONF=$SLURM_CONF exec nsenter -t $init --net --mount --pid --wdns="\$PWD" "\$@"
IN
chmod +x "$D/in"
until [ "$("$D/in" sinfo -hN -t idle -o %t 2>/dev/null | grep -cx idle)" = "$N" ]; do
  [ $SECONDS -lt 120 ] || fail
  sleep 0.1
done
echo "$N nodes up; try: $D/in srun -N$N hostname"
