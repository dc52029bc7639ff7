//! The bindings against the real header, the real loader and the emulator.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use level_zero::{Context, Device, Error, Loader, Status, raw};

const TIMEOUT: Duration = Duration::from_secs(60);

fn devices(machine: &str) -> Vec<Device> {
    let loader = Loader::open(&p2pfuzz_emulator::load(&machine.parse().unwrap()).unwrap());
    loader.unwrap().drivers().unwrap()[0].devices().unwrap()
}

#[test]
fn a_missing_loader_is_named() {
    let error = Loader::open(Path::new("/no/such/libze_loader.so")).unwrap_err();
    assert!(error.to_string().contains("/no/such/libze_loader.so"), "{error}");
}

#[test]
fn a_library_that_is_no_loader_is_an_error() {
    let loader = Loader::open(Path::new("libm.so.6")).unwrap();
    assert_eq!(loader.drivers().unwrap_err(), Error::NoFunction("zeInit"));
}

#[test]
fn a_status_shows_its_name_where_it_has_one() {
    assert_eq!(Status(0x7000_0001).to_string(), "ZE_RESULT_ERROR_DEVICE_LOST (0x70000001)");
    assert_eq!(Status(0x15).to_string(), "0x15");
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn constants_are_the_headers() {
    let mut program = String::from("#include <level_zero/ze_api.h>\n");
    let mut require = |claim: String| writeln!(program, "_Static_assert({claim}, \"\");").unwrap();
    for (name, value) in raw::CONSTANTS {
        require(format!("{name} == {value}"));
    }
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, program).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs the Level Zero loader"]
fn the_real_loader_lists_drivers_only_where_there_is_a_gpu() {
    let drivers = Loader::find().unwrap().drivers().unwrap();
    let has_gpu = ["/dev/dri", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    assert!(has_gpu || drivers.is_empty(), "{drivers:?}");
}

#[test]
fn devices_describe_themselves() {
    let devices = devices("gpus=3");
    let [_, _, last] = devices[..] else { panic!("{devices:?}") };
    let properties = last.properties().unwrap();
    assert_eq!(properties.name, "Intel(R) Arc(TM) Pro B60 Graphics (emulated)");
    assert_eq!(properties.device_id, 0xE211);
    assert_eq!(last.pci_address().unwrap().to_string(), "0000:20:00.0");
    assert_eq!(last.memory_bytes(), Some(23256 << 20));
    assert_eq!(last.driver().version().unwrap().unwrap(), "1.13.35563+7");
}

#[test]
fn unwritten_outputs_are_not_taken_for_answers() {
    let devices = devices("gpus=2,fault=silent-queries");
    assert_eq!(devices[0].pci_address(), None);
    assert_eq!(devices[0].memory_bytes(), None);
    assert_eq!(devices[0].driver().version(), Ok(None));
    assert_eq!(devices[0].can_access(&devices[1]), Err(Error::Unwritten("zeDeviceCanAccessPeer")));
}

#[test]
fn bytes_go_to_a_device_and_back() {
    let device = devices("gpus=1,delay-ns=1000000")[0];
    let context = Context::new(device.driver()).unwrap();
    let queue = context.queue(&device, device.engines().unwrap()[1], TIMEOUT).unwrap();
    let (mut sent, mut back) = (context.host_memory(3).unwrap(), context.host_memory(3).unwrap());
    let mut memory = context.device_memory(&device, 3).unwrap();
    sent.bytes().unwrap().copy_from_slice(b"abc");
    queue.upload(&mut memory, &sent).unwrap();
    queue.download(&mut back, &memory).unwrap();
    assert_eq!(back.bytes().unwrap(), b"abc");

    let mut shorter = context.device_memory(&device, 2).unwrap();
    assert_eq!(queue.copy(&mut shorter, &memory), Err(Error::Incompatible));
}

#[test]
fn memory_is_out_of_bounds_after_a_copy_that_never_ends() {
    let devices = devices("gpus=2,peer-access=true,fault=stuck-peer-read");
    let timeout = Duration::from_millis(50);
    let context = Context::new(devices[1].driver()).unwrap();
    let queue = context.queue(&devices[1], devices[1].engines().unwrap()[0], timeout).unwrap();
    let peers = context.device_memory(&devices[0], 8).unwrap();
    let mut host = context.host_memory(8).unwrap();
    assert_eq!(queue.download(&mut host, &peers), Err(Error::Timeout(timeout)));
    assert_eq!(host.bytes(), Err(Error::Abandoned));
}
