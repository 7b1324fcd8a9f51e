# Two processes on this machine's CPU. On a machine that has a GPU, also give the run --use_cpu true.
compute_environment: LOCAL_MACHINE
# Despite its name, this is what makes accelerate start several processes. MULTI_CPU needs mpirun, or starts one.
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
# Any free port.
main_process_port: 0
