# One process for each GPU of this machine. Set their number here, or with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
gpu_ids: all
main_process_ip: 127.0.0.1
# Any free port.
main_process_port: 0
